// Reduces rows of a source into the rows of a table that sorted links name. On the way, each may be looked up and
// scaled: table[row, head] += source[lookup[entry], head] * first[entry, head] * second[entry, head].
//
// One thread takes all entries of a row, in their order, so the bits do not depend on threads.
#include "positions.h"
#include "simd.h"
#if !defined(SG_DOUBLE)
#include "narrow.h"
#endif

enum { TABLE, LINKS, SOURCE, LOOKUP, FIRST_FACTOR, SECOND_FACTOR };
enum { REDUCTION, LOOKUP_AXIS, INTEGERS };
// The last two are sums that have factors, and sums of a source that is float16 or bfloat16.
typedef enum { SUM, MAXIMUM, MINIMUM, SCALED_SUM, NARROW_SUM } reduction;

enum {
    RUN = 32,     // So many terms are added in registers. A row with more adds up its runs in float64.
    VECTORS = 8,  // Of a row at once.
    WINDOW = 512, // Links that are followed in one loop, so that their cache misses overlap.
    AHEAD = 8,    // How many links before its turn a row is asked for.
    TASK_ELEMENTS = 128 * 1024,
};

// Where some links lead.
typedef struct {
    const char *sources[WINDOW + AHEAD];
    int32_t entries[WINDOW], rows[WINDOW + AHEAD];
    int32_t repeats[WINDOW]; // How many links from each on, in the window, name its row.
} window;

// An absent one is 1 for every entry.
typedef struct {
    const real *data;
    int64_t entry_stride, head_stride;
} factors;

static factors factors_of(const sg_array *array) {
    static const real one = 1;
    return array->data ? (factors){array->data, array->strides[0], array->strides[1]} : (factors){&one, 0, 0};
}

// Entries that go to one row, and the head and the element of that row at which to work.
typedef struct {
    const char *const *sources;
    const int32_t *entries;
    int64_t count, head, shift;
    factors first, second;
    sg_dtype dtype;
} run;

SG_INLINE sg_vec load(reduction kind, const char *from, int64_t lanes, sg_dtype dtype) {
#if !defined(SG_DOUBLE)
    if (kind == NARROW_SUM)
        return sg_load_narrow_partial((const sg_narrow *)from, lanes, dtype);
#endif
    (void)kind, (void)dtype;
    return sg_load_partial((const real *)from, lanes);
}

SG_INLINE real factor_at(factors each, int64_t entry, int64_t head) {
    return each.data[entry * each.entry_stride + head * each.head_stride];
}

// The last of the vectors has `lanes` lanes.
SG_INLINE void reduce_vectors(reduction kind, int vectors, int64_t lanes, real *to, run terms) {
    int size = kind == NARROW_SUM ? 2 : SG_REAL_BYTES;
    sg_vec totals[VECTORS];
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        totals[v] = sg_load_partial(to + v * SG_LANES, v + 1 < vectors ? SG_LANES : lanes);
    for (int64_t k = 0; k < terms.count; k++) {
        const char *from = terms.sources[k] + terms.shift * size, *soon = terms.sources[k + AHEAD] + terms.shift * size;
        real a = kind >= SCALED_SUM ? factor_at(terms.first, terms.entries[k], terms.head) : 1;
        real b = kind >= SCALED_SUM ? factor_at(terms.second, terms.entries[k], terms.head) : 1;
        SG_UNROLL
        for (int v = 0; v < vectors; v++) {
            if (v * SG_LANES * size % SG_CACHE_LINE == 0)
                __builtin_prefetch(soon + v * SG_LANES * size);
            sg_vec x = load(kind, from + v * SG_LANES * size, v + 1 < vectors ? SG_LANES : lanes, terms.dtype);
            totals[v] = kind == MAXIMUM   ? sg_maximum(totals[v], x)
                        : kind == MINIMUM ? sg_minimum(totals[v], x)
                                          : totals[v] + (kind == SUM ? x : x * a * b);
        }
    }
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        sg_store_partial(to + v * SG_LANES, totals[v], v + 1 < vectors ? SG_LANES : lanes);
}

SG_INLINE void reduce_run(reduction kind, const sg_array *source, real *row, run terms) {
    int64_t heads = source->shape[1], width = source->shape[2], head_stride = source->strides[1];
    for (terms.head = 0; terms.head < heads; terms.head++, row += width) {
        for (int64_t column = 0; column < width; column += VECTORS * SG_LANES) {
            int64_t left = sg_lesser(width - column, VECTORS * SG_LANES), vectors = sg_divide_up(left, SG_LANES);
            terms.shift = terms.head * head_stride + column;
            SG_UNROLL
            for (int known = VECTORS; known > 0; known--)
                if (vectors == known)
                    reduce_vectors(kind, known, left - (known - 1) * SG_LANES, row + column, terms);
        }
    }
}

static int64_t row_size(const sg_call *call) { return call->operands[TABLE].shape[1] * call->operands[TABLE].shape[2]; }

// Follows `count` links. Returns false if a lookup has failed.
static bool follow(const sg_call *call, const sg_link *links, int64_t count, window *restrict found) {
    const sg_array *source = &call->operands[SOURCE], *lookup = &call->operands[LOOKUP];
    const int64_t *ids = lookup->data;
    const char *data = source->data;
    factors first = factors_of(&call->operands[FIRST_FACTOR]), second = factors_of(&call->operands[SECOND_FACTOR]);
    int64_t last = call->operands[LINKS].size - 1, id_stride = ids ? lookup->strides[0] : 0;
    int64_t rows = source->shape[0], stride = source->strides[0] * sg_item_size(source->dtype),
            axis = call->integers[LOOKUP_AXIS];
    int32_t repeats = 0, next_row = 0;
    for (int64_t k = count - 1; k >= 0; k--) {
        int64_t entry = sg_lesser(sg_linked_entry(links[k]), last);
        int64_t position = ids ? sg_position(call, ids[entry * id_stride], rows, axis) : entry;
        if (position < 0)
            return false;
        __builtin_prefetch(first.data + entry * first.entry_stride);
        __builtin_prefetch(second.data + entry * second.entry_stride);
        int32_t row = (int32_t)sg_lesser(sg_linked_row(links[k]), INT32_MAX);
        found->sources[k] = data + position * stride, found->entries[k] = (int32_t)entry;
        found->repeats[k] = repeats = (repeats & -(row == next_row)) + 1;
        found->rows[k] = next_row = row;
    }
    for (int64_t k = count; k < count + AHEAD; k++)
        found->sources[k] = data, found->rows[k] = 0;
    return true;
}

// Moves the sum of a long row's latest run into its totals, and those back after its last run.
static void carry(real *row, double *totals, int64_t size, bool is_first, bool is_last) {
    for (int64_t j = 0; j < size; j++) {
        totals[j] = is_first ? row[j] : totals[j] + row[j];
        row[j] = is_last ? (real)totals[j] : 0;
    }
}

// A link beyond the table names no row.
SG_INLINE void reduce_links(reduction kind, const sg_call *call, const sg_link *links, int64_t count, double *totals) {
    const sg_array *table = &call->operands[TABLE];
    run terms = {.first = factors_of(&call->operands[FIRST_FACTOR]),
                 .second = factors_of(&call->operands[SECOND_FACTOR]),
                 .dtype = call->operands[SOURCE].dtype};
    int64_t size = row_size(call);
    bool is_first = true;
    window found;
    for (int64_t k; count > 0; links += k, count -= k) {
        if (!follow(call, links, sg_lesser(count, WINDOW), &found))
            return;
        // A run that the window might cut short waits for the next one.
        for (k = 0; k < (count <= WINDOW ? count : WINDOW - RUN); k += terms.count) {
            if (found.rows[k] >= table->shape[0])
                return;
            real *row = (real *)table->data + found.rows[k] * size;
            uint64_t soon = (uint64_t)found.rows[k + AHEAD] * (uint64_t)size * SG_REAL_BYTES;
            sg_prefetch_row((uintptr_t)table->data + soon, size * SG_REAL_BYTES);
            terms.sources = found.sources + k, terms.entries = found.entries + k;
            terms.count = sg_lesser(found.repeats[k], RUN);
            reduce_run(kind, &call->operands[SOURCE], row, terms);
            bool is_last = found.repeats[k] <= RUN;
            if (kind != MAXIMUM && kind != MINIMUM && !(is_first && is_last))
                carry(row, totals, size, is_first, is_last);
            is_first = is_last;
        }
    }
}

static int64_t links_per_task(const sg_call *call) { return sg_divide_up(TASK_ELEMENTS, row_size(call)); }

// Returns the first link from `at` that starts a row, or else `limit`.
static int64_t next_start(const sg_link *links, int64_t at, int64_t limit) {
    while (at > 0 && at < limit && sg_linked_row(links[at]) == sg_linked_row(links[at - 1]))
        at++;
    return at;
}

// A task takes the rows that start among its own links.
static void scatter_task(const void *context, int64_t task, void *scratch) {
    const sg_call *call = context;
    const sg_link *links = call->operands[LINKS].data;
    int64_t total = call->operands[LINKS].size, stop = sg_lesser((task + 1) * links_per_task(call), total);
    int64_t start = next_start(links, task * links_per_task(call), stop);
    int64_t count = start < stop ? next_start(links, stop, total) - start : 0;
    if (call->integers[REDUCTION] == MAXIMUM)
        reduce_links(MAXIMUM, call, links + start, count, scratch);
    else if (call->integers[REDUCTION] == MINIMUM)
        reduce_links(MINIMUM, call, links + start, count, scratch);
    else if (SG_PICK(call->operands[SOURCE].dtype != SG_REAL, false))
        reduce_links(NARROW_SUM, call, links + start, count, scratch);
    else if (call->operands[FIRST_FACTOR].data)
        reduce_links(SCALED_SUM, call, links + start, count, scratch);
    else
        reduce_links(SUM, call, links + start, count, scratch);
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
    sg_dtype dtype = call->operands[SOURCE].dtype;
    SG_REQUIRE(dtype == SG_REAL || (SG_PICK(sg_is_narrow(dtype), false) && call->integers[REDUCTION] == SUM));
    SG_REQUIRE(call->operands[LINKS].size <= INT32_MAX);
    SG_REQUIRE(call->operands[LOOKUP].data || call->operands[SOURCE].shape[0] == call->operands[LINKS].size);
    return NULL;
}

const sg_kernel sg_scatter_rows_kernel = {
    .name = "scatter_rows",
    .signature = "out real[_ heads width] dense, in u64[count] dense, in any[_ heads width] inner, "
                 "in i64[count] optional, in real[count heads] optional, in real[count heads] optional",
    .integers = INTEGERS,
    .check = check_scatter_rows,
    .run = run_scatter_rows,
};
