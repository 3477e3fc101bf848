// Reduces rows of a source into the rows of a table that sorted links name. On the way, each may be looked up and
// scaled: table[row, head] += source[lookup[entry], head] * first[entry, head] * second[entry, head].
//
// One thread takes all entries of a row, in their order, so the bits do not depend on threads.
#include "positions.h"
#include "simd.h"

enum { TABLE, LINKS, SOURCE, LOOKUP, FIRST_FACTOR, SECOND_FACTOR };
enum { REDUCTION, LOOKUP_AXIS, INTEGERS };
typedef enum { SUM, MAXIMUM, MINIMUM, SCALED_SUM } reduction; // The last is a sum that has factors.

enum {
    RUN = 32,    // So many terms are added in registers. A row with more adds up its runs in float64.
    VECTORS = 8, // Of a row at once.
    AHEAD = 12,  // How many links before its turn a row is asked for.
    TASK_ELEMENTS = 64 * 1024,
};

// Entries that go to one row.
typedef struct {
    const real *rows[RUN];
    int64_t entries[RUN], count;
} run;

// One head's factors. An absent one is 1 for every entry.
typedef struct {
    const real *data;
    int64_t stride;
} factors;

static factors factors_of(const sg_array *array, int64_t head) {
    static const real one = 1;
    return array->data ? (factors){(const real *)array->data + head * array->strides[1], array->strides[0]}
                       : (factors){&one, 0};
}

// The last of the vectors has `lanes` lanes.
SG_INLINE void reduce_vectors(reduction kind, int vectors, int64_t lanes, real *to, const run *terms, int64_t shift,
                              factors first, factors second) {
    sg_vec totals[VECTORS];
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        totals[v] = sg_load_partial(to + v * SG_LANES, v + 1 < vectors ? SG_LANES : lanes);
    for (int64_t k = 0; k < terms->count; k++) {
        const real *from = terms->rows[k] + shift;
        real a = kind == SCALED_SUM ? first.data[terms->entries[k] * first.stride] : 1;
        real b = kind == SCALED_SUM ? second.data[terms->entries[k] * second.stride] : 1;
        SG_UNROLL
        for (int v = 0; v < vectors; v++) {
            sg_vec x = sg_load_partial(from + v * SG_LANES, v + 1 < vectors ? SG_LANES : lanes);
            totals[v] = kind == MAXIMUM   ? sg_maximum(totals[v], x)
                        : kind == MINIMUM ? sg_minimum(totals[v], x)
                                          : totals[v] + (kind == SUM ? x : x * a * b);
        }
    }
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        sg_store_partial(to + v * SG_LANES, totals[v], v + 1 < vectors ? SG_LANES : lanes);
}

SG_INLINE void reduce_run_by(reduction kind, const sg_call *call, real *row, const run *terms) {
    const sg_array *source = &call->operands[SOURCE];
    int64_t width = source->shape[2];
    for (int64_t head = 0; head < source->shape[1]; head++) {
        factors first = factors_of(&call->operands[FIRST_FACTOR], head);
        factors second = factors_of(&call->operands[SECOND_FACTOR], head);
        for (int64_t column = 0; column < width; column += VECTORS * SG_LANES) {
            int64_t left = sg_lesser(width - column, VECTORS * SG_LANES), vectors = sg_divide_up(left, SG_LANES);
            SG_UNROLL
            for (int known = 1; known <= VECTORS; known++)
                if (vectors == known)
                    reduce_vectors(kind, known, left - (known - 1) * SG_LANES, row + head * width + column, terms,
                                   head * source->strides[1] + column, first, second);
        }
    }
}

static void reduce_run(const sg_call *call, real *row, const run *terms) {
    if (call->integers[REDUCTION] == MAXIMUM)
        reduce_run_by(MAXIMUM, call, row, terms);
    else if (call->integers[REDUCTION] == MINIMUM)
        reduce_run_by(MINIMUM, call, row, terms);
    else if (call->operands[FIRST_FACTOR].data)
        reduce_run_by(SCALED_SUM, call, row, terms);
    else
        reduce_run_by(SUM, call, row, terms);
}

static int64_t row_size(const sg_call *call) { return call->operands[TABLE].shape[1] * call->operands[TABLE].shape[2]; }

// Takes the next links that name `row`, from `at` on, and returns where they end.
static int64_t collect(const sg_call *call, int64_t row, int64_t at, run *terms) {
    const sg_array *source = &call->operands[SOURCE], *lookup = &call->operands[LOOKUP];
    const sg_link *links = call->operands[LINKS].data;
    const int64_t *ids = lookup->data;
    const real *data = source->data;
    int64_t count = call->operands[LINKS].size, id_stride = ids ? lookup->strides[0] : 0, stride = source->strides[0];
    int64_t rows = source->shape[0], axis = call->integers[LOOKUP_AXIS], bytes = row_size(call) * SG_REAL_BYTES;
    int64_t taken = 0;
    for (; at < count && taken < RUN && sg_linked_row(links[at]) == row; at++) {
        int64_t later = sg_lesser(sg_linked_entry(links[sg_lesser(at + AHEAD, count - 1)]), count - 1);
        uint64_t soon = (uint64_t)(ids ? ids[later * id_stride] : later);
        sg_prefetch_row((uintptr_t)data + soon * (uint64_t)stride * SG_REAL_BYTES, bytes);
        int64_t entry = sg_lesser(sg_linked_entry(links[at]), count - 1);
        int64_t position = ids ? sg_position(call, ids[entry * id_stride], rows, axis) : entry;
        terms->rows[taken] = data + sg_greater(position, 0) * stride, terms->entries[taken] = entry;
        taken += position >= 0;
    }
    terms->count = taken;
    return at;
}

static bool continues(const sg_call *call, int64_t row, int64_t at) {
    return at < call->operands[LINKS].size && sg_linked_row(((const sg_link *)call->operands[LINKS].data)[at]) == row;
}

// Reduces all links from `at` that name `row`, and returns where they end.
static int64_t reduce_row(const sg_call *call, int64_t row, int64_t at, double *totals) {
    int64_t size = row_size(call);
    real *to = (real *)call->operands[TABLE].data + row * size;
    run terms;
    for (bool is_first = true;; is_first = false) {
        at = collect(call, row, at, &terms);
        reduce_run(call, to, &terms);
        bool is_last = !continues(call, row, at);
        if (call->integers[REDUCTION] == SUM && call->operands[LINKS].size > RUN && !(is_first && is_last))
            for (int64_t j = 0; j < size; j++) {
                totals[j] = is_first ? to[j] : totals[j] + to[j];
                to[j] = is_last ? (real)totals[j] : 0;
            }
        if (is_last)
            return at;
    }
}

static int64_t links_per_task(const sg_call *call) { return sg_divide_up(TASK_ELEMENTS, row_size(call)); }

// A task takes the rows whose links start among its own. A link beyond the table names no row.
static void scatter_task(const void *context, int64_t task, void *scratch) {
    const sg_call *call = context;
    const sg_array *table = &call->operands[TABLE];
    const sg_link *links = call->operands[LINKS].data;
    int64_t count = call->operands[LINKS].size, bytes = row_size(call) * SG_REAL_BYTES;
    int64_t at = task * links_per_task(call), stop = sg_lesser(at + links_per_task(call), count);
    while (at > 0 && at < stop && sg_linked_row(links[at]) == sg_linked_row(links[at - 1]))
        at++;
    for (int64_t row; at < stop && (row = sg_linked_row(links[at])) < table->shape[0];) {
        uint64_t soon = (uint64_t)sg_linked_row(links[sg_lesser(at + AHEAD, count - 1)]);
        sg_prefetch_row((uintptr_t)table->data + soon * (uint64_t)bytes, bytes);
        at = reduce_row(call, row, at, scratch);
    }
}

static void run_scatter_rows(const sg_call *call) {
    int64_t count = call->operands[LINKS].size, size = row_size(call), work;
    if (call->operands[TABLE].size == 0)
        return;
    work = __builtin_mul_overflow(count, size, &work) ? INT64_MAX : work;
    size_t scratch = count > RUN ? (size_t)size * sizeof(double) : 0;
    sg_parallel(call, sg_divide_up(count, links_per_task(call)), work, scratch, scatter_task, call);
}

static const char *check_scatter_rows(sg_call *call) {
    SG_REQUIRE(call->integers[REDUCTION] >= SUM && call->integers[REDUCTION] <= MINIMUM);
    SG_REQUIRE(call->operands[LOOKUP].data || call->operands[SOURCE].shape[0] == call->operands[LINKS].size);
    return NULL;
}

const sg_kernel sg_scatter_rows_kernel = {
    .name = "scatter_rows",
    .signature = "out real[_ heads width] dense, in u64[count] dense, in real[_ heads width] inner, "
                 "in i64[count] optional, in real[count heads] optional, in real[count heads] optional",
    .integers = INTEGERS,
    .check = check_scatter_rows,
    .run = run_scatter_rows,
};
