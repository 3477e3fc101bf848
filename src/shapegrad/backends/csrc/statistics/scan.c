// Running totals down the rows of a batch of matrices. The totals are doubles, whatever the elements are.
#include <math.h>
#include <stdlib.h>

#include "real.h"
#include "tiling.h"

enum { WIDEST = 256, RUN = 16, TASK_ELEMENTS = 16 * 1024 };

// scanning.py lists the same kinds in the same order. The last two give the position of the extreme so far.
typedef enum { SUM, PRODUCT, LOG_SUM, RECURRENCE, WHOLE_PRODUCT, LARGEST, SMALLEST, KIND_COUNT } scan_kind;

typedef struct {
    const sg_call *call;
    sg_tiling tiling;
    bool by_rows; // Whether a row's elements lie closer than a column's.
} scan_plan;

typedef struct {
    char *data;
    int64_t down, across; // In bytes.
} window;

static window window_of(const sg_array *array, int64_t matrix, int64_t column) {
    int64_t size = sg_item_size(array->dtype), across = array->strides[array->rank - 1];
    return (window){(char *)array->data + (sg_offset(array, array->rank - 2, matrix) + column * across) * size,
                    array->strides[array->rank - 2] * size, across * size};
}

SG_INLINE real *at(window matrix, int64_t row, int64_t column) {
    return (real *)(matrix.data + row * matrix.down + column * matrix.across);
}

SG_INLINE double add_logarithms(double x, double y) {
    double gap = x == y ? 0 : -fabs(x - y); // Equal infinities have no difference.
    return (x > y ? x : y) + log1p(exp(gap));
}

SG_INLINE void scan_columns(scan_kind kind, window to, window from, window factors, int64_t rows, int64_t columns) {
    double totals[WIDEST];
    int64_t positions[WIDEST];
    for (int64_t j = 0; j < columns; j++) {
        totals[j] = kind == SUM || kind == RECURRENCE ? -0.0 : kind == PRODUCT ? 1 : -INFINITY;
        positions[j] = 0;
    }
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t j = 0; j < columns; j++) {
            double x = *at(from, i, j), total = totals[j];
            if (kind >= LARGEST) {
                x = kind == LARGEST ? x : -x;
                if (__builtin_expect(!(x < total), 0) && (total == total || x != x))
                    totals[j] = x, positions[j] = i;
                *(int64_t *)at(to, i, j) = positions[j];
            } else {
                totals[j] = kind == SUM       ? total + x
                            : kind == PRODUCT ? total * x
                            : kind == LOG_SUM ? add_logarithms(total, x)
                                              : x + *at(factors, i, j) * total;
                *at(to, i, j) = (real)totals[j];
            }
        }
    }
}

// Only the last total is wanted, so the factors may meet in any order. Compilers vectorise a loop of a known length.
SG_INLINE void multiply_into(double *restrict totals, const real *restrict from, int64_t stride, int64_t count) {
    int64_t j = 0;
    for (; stride == 1 && j + RUN <= count; j += RUN)
        _Pragma("GCC unroll 16") for (int lane = 0; lane < RUN; lane++) totals[j + lane] *= from[j + lane];
    for (; j < count; j++)
        totals[j] *= from[j * stride];
}

SG_INLINE void multiply_columns(window to, window from, int64_t rows, int64_t columns, bool by_rows) {
    double totals[WIDEST];
    int64_t width = by_rows ? columns : RUN, i = 0;
    for (int64_t j = 0; j < width; j++)
        totals[j] = 1;
    if (by_rows) {
        for (; i < rows; i++)
            multiply_into(totals, at(from, i, 0), from.across / (int64_t)sizeof(real), columns);
    } else {
        for (; from.down == sizeof(real) && i + RUN <= rows; i += RUN)
            multiply_into(totals, at(from, i, 0), 1, RUN);
        _Pragma("GCC unroll 16") for (int lane = RUN - 1; lane > 0; lane--) totals[lane / 2] *= totals[lane];
        for (; i < rows; i++)
            totals[0] *= *at(from, i, 0);
    }
    for (int64_t j = 0; j < columns; j++)
        *at(to, 0, j) = (real)totals[j];
}

// A single column keeps its total in a register.
SG_INLINE void scan_block(scan_kind kind, const scan_plan *plan, int64_t matrix, sg_block block) {
    const sg_array *operands = plan->call->operands;
    window to = window_of(&operands[0], matrix, block.column), from = window_of(&operands[1], matrix, block.column);
    window factors = kind == RECURRENCE ? window_of(&operands[2], matrix, block.column) : from;
    if (plan->by_rows) {
        if (kind == WHOLE_PRODUCT)
            multiply_columns(to, from, block.rows, block.columns, true);
        else
            scan_columns(kind, to, from, factors, block.rows, block.columns);
        return;
    }
    for (int64_t j = 0; j < block.columns; j++) {
        if (kind == WHOLE_PRODUCT)
            multiply_columns(to, from, block.rows, 1, false);
        else
            scan_columns(kind, to, from, factors, block.rows, 1);
        to.data += to.across, from.data += from.across, factors.data += factors.across;
    }
}

#define SCAN(kind)                                   \
    case kind:                                       \
        scan_block(kind, plan, matrix, piece.block); \
        break;

static void scan_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const scan_plan *plan = context;
    sg_piece piece = sg_piece_at(&plan->tiling, index);
    for (int64_t matrix = piece.first_matrix; matrix < piece.end_matrix; matrix++)
        switch (plan->call->integers[0]) {
            SCAN(SUM) SCAN(PRODUCT) SCAN(LOG_SUM) SCAN(RECURRENCE) SCAN(WHOLE_PRODUCT) SCAN(LARGEST) SCAN(SMALLEST)
        }
}

static void run_scan(const sg_call *call) {
    const sg_array *from = &call->operands[1];
    if (from->size == 0)
        return;
    int last = from->rank - 1;
    int64_t rows = from->shape[last - 1], columns = from->shape[last];
    scan_plan plan = {.call = call};
    plan.by_rows = columns > 1 && llabs(from->strides[last]) < llabs(from->strides[last - 1]);
    int64_t widest =
        plan.by_rows ? sg_lesser(WIDEST, sg_round_up(sg_divide_up(columns, 4), 16)) : sg_divide_up(TASK_ELEMENTS, rows);
    widest = sg_lesser(widest, columns);
    plan.tiling = (sg_tiling){
        from->size / rows / columns, rows, columns, sg_divide_up(TASK_ELEMENTS, rows * widest), rows, widest};
    sg_parallel(call, sg_piece_count(&plan.tiling), from->size, 0, scan_task, &plan);
}

static const char *check_scan(sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1], *factors = &call->operands[2];
    int64_t kind = call->integers[0];
    SG_REQUIRE(kind >= 0 && kind < KIND_COUNT && from->rank >= 2 && sg_same_shape(to, from));
    SG_REQUIRE(to->dtype == (kind >= LARGEST ? SG_INT64 : SG_REAL));
    SG_REQUIRE(kind != RECURRENCE || (factors->data && sg_same_shape(factors, from)));
    return NULL;
}

// The integer is the kind. A recurrence is total = x + factor * total. A whole product writes the first row.
const sg_kernel sg_scan_kernel = {
    .name = "scan",
    .signature = "out any[...], in real[...], in real[...] optional",
    .integers = 1,
    .check = check_scan,
    .run = run_scan,
};
