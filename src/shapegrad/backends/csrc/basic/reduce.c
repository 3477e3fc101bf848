// Sums and extremes along one axis. Lowerings reduce several axes, or a very long one, in several steps.
//
// A sum adds eight values as a tree and then goes on in twice the precision, so its error does not grow with its
// length.
#include "reduce.h"

#include "dtypes.h"
#include "simd.h"
#include "tiling.h"

typedef enum { SUM, MAXIMUM, MINIMUM } reduction;

enum {
    TREE = 8,
    RUN = 512, // Elements staged at once, and columns reduced at once.
    TASK_ELEMENTS = 16 * 1024,
};

#if defined(SG_DOUBLE)
// Beside each sum is what rounding has taken from it (Knuth's TwoSum).
typedef struct {
    sg_vec rounded, lost;
} wide_sum;

SG_INLINE void add_wide(wide_sum *sum, sg_vec x) {
    sg_vec rounded = sum->rounded + x, added = rounded - sum->rounded;
    sum->lost += (sum->rounded - (rounded - added)) + (x - added);
    sum->rounded = rounded;
}

SG_INLINE sg_vec quotients(wide_sum sum, double divisor) {
    sg_vec total = sum.rounded + sg_keep(sg_abs(sum.lost) < INFINITY, sum.lost);
    return divisor == 1 ? total : total / divisor;
}

SG_INLINE double sum_of_lanes(wide_sum sum) { return sg_sum_lanes(quotients(sum, 1)); }
#else
typedef double half_wide_vec __attribute__((vector_size(SG_VECTOR_BYTES)));
typedef float half_vec __attribute__((vector_size(SG_VECTOR_BYTES / 2)));

typedef struct {
    half_wide_vec halves[2];
} wide_sum;

typedef union {
    sg_vec whole;
    half_vec halves[2];
} split_vec;

SG_INLINE void add_wide(wide_sum *sum, sg_vec x) {
    split_vec split = {x};
    sum->halves[0] += __builtin_convertvector(split.halves[0], half_wide_vec);
    sum->halves[1] += __builtin_convertvector(split.halves[1], half_wide_vec);
}

SG_INLINE sg_vec quotients(wide_sum sum, double divisor) {
    split_vec result;
    for (int half = 0; half < 2; half++)
        result.halves[half] =
            __builtin_convertvector(divisor == 1 ? sum.halves[half] : sum.halves[half] / divisor, half_vec);
    return result.whole;
}

SG_INLINE double sum_of_lanes(wide_sum sum) {
    half_wide_vec lanes = sum.halves[0] + sum.halves[1];
    double total = 0;
    SG_UNROLL
    for (int lane = 0; lane < SG_LANES / 2; lane++)
        total += lanes[lane];
    return total;
}
#endif

// A running result for each lane.
typedef union {
    wide_sum sum;
    sg_vec extreme;
} running;

SG_INLINE real neutral(reduction kind) { return kind == SUM ? 0 : kind == MAXIMUM ? -INFINITY : INFINITY; }

SG_INLINE sg_vec combine(reduction kind, sg_vec a, sg_vec b) {
    return kind == SUM ? a + b : kind == MAXIMUM ? sg_maximum(a, b) : sg_minimum(a, b);
}

SG_INLINE running start(reduction kind) {
    return kind == SUM ? (running){0} : (running){.extreme = sg_splat(neutral(kind))};
}

SG_INLINE void take_in(reduction kind, running *total, sg_vec x) {
    if (kind == SUM)
        add_wide(&total->sum, x);
    else
        total->extreme = combine(kind, total->extreme, x);
}

// Combines TREE vectors of `lanes` lanes, `stride` apart.
SG_INLINE sg_vec tree(reduction kind, const real *from, int64_t stride, int64_t lanes) {
    sg_vec pairs[TREE / 2];
    SG_UNROLL
    for (int i = 0; i < TREE / 2; i++)
        pairs[i] = combine(kind, sg_load_partial(from + 2 * i * stride, lanes),
                           sg_load_partial(from + (2 * i + 1) * stride, lanes));
    return combine(kind, combine(kind, pairs[0], pairs[1]), combine(kind, pairs[2], pairs[3]));
}

SG_INLINE double reduce_line(reduction kind, const void *line, sg_dtype dtype, int64_t stride, int64_t count) {
    running total = start(kind);
    real staged[RUN];
    bool is_direct = stride == 1 && dtype == SG_REAL;
    for (int64_t done = 0, length; done < count; done += length) {
        const real *run = is_direct ? line : staged;
        length = sg_lesser(count - done, is_direct ? count : RUN);
        if (!is_direct)
            sg_read_reals(staged, (const char *)line + done * stride * sg_item_size(dtype), stride, dtype, length);
        int64_t i = 0;
        for (; i + TREE * SG_LANES <= length; i += TREE * SG_LANES)
            take_in(kind, &total, tree(kind, run + i, SG_LANES, SG_LANES));
        for (; i < length; i += SG_LANES)
            take_in(kind, &total, sg_load_padded(run + i, length - i, neutral(kind)));
    }
    if (kind != SUM)
        return kind == MAXIMUM ? sg_max_lanes(total.extreme) : sg_min_lanes(total.extreme);
    return sum_of_lanes(total.sum);
}

real sg_sum_line(const real *line, int64_t count) { return (real)reduce_line(SUM, line, SG_REAL, 1, count); }

// `count` rows of `columns` elements, which become one row.
typedef struct {
    char *to;
    const char *from;
    int64_t to_stride, row_stride, column_stride, count, columns;
    double divisor;
    sg_dtype dtype;
} slab;

// Returns `count` rows from `first` on. Narrow ones are widened into `staged`, RUN apart.
SG_INLINE const real *read_rows(slab slab, int64_t first, int64_t count, real *staged) {
    if (slab.dtype == SG_REAL)
        return (const real *)slab.from + first * slab.row_stride;
    for (int64_t i = 0; i < count; i++)
        sg_read_reals(staged + i * RUN, slab.from + (first + i) * slab.row_stride * 2, 1, slab.dtype, slab.columns);
    return staged;
}

SG_INLINE void reduce_adjacent_columns(reduction kind, slab slab) {
    running totals[RUN / SG_LANES];
    real staged[TREE * RUN];
    int64_t stride = slab.dtype == SG_REAL ? slab.row_stride : RUN;
    for (int64_t j = 0; j < slab.columns; j += SG_LANES)
        totals[j / SG_LANES] = start(kind);
    int64_t i = 0, whole = slab.columns & -SG_LANES;
    for (; i + TREE <= slab.count; i += TREE) {
        const real *rows = read_rows(slab, i, TREE, staged);
        for (int64_t j = 0; j < whole; j += SG_LANES)
            take_in(kind, &totals[j / SG_LANES], tree(kind, rows + j, stride, SG_LANES));
        if (whole < slab.columns)
            take_in(kind, &totals[whole / SG_LANES], tree(kind, rows + whole, stride, slab.columns % SG_LANES));
    }
    for (; i < slab.count; i++) {
        const real *row = read_rows(slab, i, 1, staged);
        for (int64_t j = 0; j < slab.columns; j += SG_LANES)
            take_in(kind, &totals[j / SG_LANES], sg_load_partial(row + j, slab.columns - j));
    }
    for (int64_t j = 0; j < slab.columns; j += SG_LANES) {
        running total = totals[j / SG_LANES];
        sg_store_partial((real *)slab.to + j, kind == SUM ? quotients(total.sum, slab.divisor) : total.extreme,
                         slab.columns - j);
    }
}

SG_INLINE void reduce_floats(reduction kind, slab slab) {
    if (slab.column_stride == 1 && slab.to_stride == 1) {
        reduce_adjacent_columns(kind, slab);
        return;
    }
    for (int64_t j = 0; j < slab.columns; j++) {
        const char *line = slab.from + j * slab.column_stride * sg_item_size(slab.dtype);
        double total = reduce_line(kind, line, slab.dtype, slab.row_stride, slab.count);
        ((real *)slab.to)[j * slab.to_stride] = (real)(slab.divisor == 1 ? total : total / slab.divisor);
    }
}

static void reduce_integers(reduction kind, slab slab, sg_dtype to_dtype) {
    sg_dtype dtype = slab.dtype;
    int64_t staged[RUN], totals[RUN];
    for (int64_t j = 0; j < slab.columns; j++) {
        int64_t total = kind == SUM ? 0 : kind == MAXIMUM ? INT64_MIN : INT64_MAX;
        for (int64_t done = 0; done < slab.count; done += RUN) {
            int64_t length = sg_lesser(RUN, slab.count - done),
                    offset = j * slab.column_stride + done * slab.row_stride;
            sg_read_integers(staged, slab.from + offset * sg_item_size(dtype), slab.row_stride, dtype, length);
            for (int64_t i = 0; i < length; i++)
                total = kind == SUM       ? (int64_t)((uint64_t)total + (uint64_t)staged[i])
                        : kind == MAXIMUM ? sg_greater(total, staged[i])
                                          : sg_lesser(total, staged[i]);
        }
        totals[j] = total;
    }
    sg_write_integers(slab.to, slab.to_stride, to_dtype, totals, slab.columns);
}

typedef struct {
    const sg_call *call;
    sg_tiling tiling;
} reduce_plan;

static void reduce_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const reduce_plan *plan = context;
    const sg_array *to = &plan->call->operands[0], *from = &plan->call->operands[1];
    reduction kind = (reduction)plan->call->integers[0];
    int row = to->rank - 2, column = to->rank - 1;
    sg_piece piece = sg_piece_at(&plan->tiling, index);
    for (int64_t matrix = piece.first_matrix; matrix < piece.end_matrix; matrix++) {
        for (int64_t part = piece.block.row; part < piece.block.row + piece.block.rows; part++) {
            int64_t first = sg_part_start(from->shape[row], to->shape[row], part), j = piece.block.column;
            int64_t to_offset = sg_offset(to, row, matrix) + part * to->strides[row] + j * to->strides[column];
            int64_t offset = sg_offset(from, row, matrix) + first * from->strides[row] + j * from->strides[column];
            slab slab = {
                .to = (char *)to->data + to_offset * sg_item_size(to->dtype),
                .from = (const char *)from->data + offset * sg_item_size(from->dtype),
                .to_stride = to->strides[column],
                .row_stride = from->strides[row],
                .column_stride = from->strides[column],
                .count = sg_part_start(from->shape[row], to->shape[row], part + 1) - first,
                .columns = piece.block.columns,
                .divisor = plan->call->reals[0],
                .dtype = from->dtype,
            };
            if (to->dtype != SG_REAL)
                reduce_integers(kind, slab, to->dtype);
            else if (kind == SUM)
                reduce_floats(SUM, slab);
            else if (kind == MAXIMUM)
                reduce_floats(MAXIMUM, slab);
            else
                reduce_floats(MINIMUM, slab);
        }
    }
}

static void run_reduce(const sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    int64_t parts = to->shape[to->rank - 2], columns = to->shape[to->rank - 1];
    int64_t results = sg_divide_up(TASK_ELEMENTS, sg_divide_up(from->size, to->size));
    int64_t widest = from->strides[from->rank - 1] == 1 ? RUN : sg_lesser(results, RUN);
    reduce_plan plan = {call, sg_tile_by_size(to->size / parts / columns, parts, columns, widest, results)};
    sg_parallel(call, sg_piece_count(&plan.tiling), from->size, 0, reduce_task, &plan);
}

static const char *check_reduce(sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    SG_REQUIRE(call->integers[0] >= SUM && call->integers[0] <= MINIMUM);
    SG_REQUIRE(to->rank == from->rank && to->rank >= 2 && to->size > 0 && from->size > 0);
    for (int axis = 0; axis < to->rank; axis++)
        SG_REQUIRE(axis == to->rank - 2 ? to->shape[axis] <= from->shape[axis] : to->shape[axis] == from->shape[axis]);
    SG_REQUIRE(sg_computes_with(from->dtype) ? to->dtype == SG_REAL
                                             : sg_is_integral(from->dtype) && sg_is_integral(to->dtype));
    return NULL;
}

// (..., rows, columns) becomes (..., parts, columns), where each part reduces its share of the rows.
// The integer is the reduction, and the real divides a sum of floats.
const sg_kernel sg_reduce_kernel = {
    .name = "reduce",
    .signature = "out any[...], in any[...]",
    .integers = 1,
    .reals = 1,
    .check = check_reduce,
    .run = run_reduce,
};

// The first NaN counts as the extreme.
static int64_t locate_by_scanning(bool largest, const real *line, int64_t stride, int64_t count) {
    int64_t position = 0;
    real sign = largest ? 1 : -1, best = sign * line[0];
    for (int64_t i = 0; i < count; i++) {
        real x = sign * line[i * stride];
        if (x != x)
            return i;
        position += (i - position) & -(int64_t)(x > best); // A branch would be mispredicted.
        best = x > best ? x : best;
    }
    return position;
}

// Only a run that holds a new extreme is searched.
static int64_t locate_in_line(bool largest, const real *line, int64_t stride, int64_t count) {
    if (stride != 1 || count <= SG_LANES)
        return locate_by_scanning(largest, line, stride, count);
    int64_t position = 0;
    real best = line[0];
    for (int64_t done = 0; done < count && best == best; done += RUN) {
        const real *run = line + done;
        int64_t length = sg_lesser(RUN, count - done);
        real extreme = (real)(largest ? reduce_line(MAXIMUM, run, SG_REAL, 1, length)
                                      : reduce_line(MINIMUM, run, SG_REAL, 1, length));
        if (largest ? extreme <= best : extreme >= best)
            continue;
        int64_t i = 0;
        while (extreme == extreme && i + SG_LANES < length && !sg_any(sg_load(run + i) == extreme))
            i += SG_LANES;
        while (i < length - 1 && run[i] != extreme && run[i] == run[i])
            i++;
        position = done + i, best = extreme;
    }
    return position;
}

static int64_t lines_per_task(const sg_array *from) { return sg_divide_up(TASK_ELEMENTS, from->shape[from->rank - 1]); }

static void locate_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    int last = from->rank - 1;
    for (int64_t line = index * lines_per_task(from); line < sg_lesser((index + 1) * lines_per_task(from), to->size);
         line++)
        ((int64_t *)to->data)[line] =
            locate_in_line(call->integers[0], (const real *)from->data + sg_offset(from, last, line),
                           from->strides[last], from->shape[last]);
}

static void run_locate(const sg_call *call) {
    const sg_array *from = &call->operands[1];
    sg_parallel(call, sg_divide_up(call->operands[0].size, lines_per_task(from)), from->size, 0, locate_task, call);
}

static const char *check_locate(sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    SG_REQUIRE(from->rank >= 1 && from->shape[from->rank - 1] > 0);
    SG_REQUIRE(to->size == from->size / from->shape[from->rank - 1]);
    return NULL;
}

// The position along the last axis of the first largest element, or if the integer is 0, of the first smallest.
const sg_kernel sg_locate_extreme_kernel = {
    .name = "locate_extreme",
    .signature = "out i64[...] dense, in real[...]",
    .integers = 1,
    .check = check_locate,
    .run = run_locate,
};
