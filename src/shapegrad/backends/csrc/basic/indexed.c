// Gathers and scatters. `values` and each index have one shape, and `table` has that shape and then one more axis for
// each index, so that values[p] goes with table[p, index_0[p], index_1[p], ...]. A negative index counts from the end.
#include "dtypes.h"
#include "simd.h"

enum { VALUES, TABLE, FIRST_INDEX };

// The first integer. The others say which of the user's axes each index is for.
typedef enum { TAKE, PUT, ADD, CHECK } action;

enum { RUN = 256, TASK_ELEMENTS = 16 * 1024 };

// Works out the offsets in the table that the indices give for `count` elements from `first`, or fails.
static bool find_offsets(const sg_call *call, int64_t first, int64_t count, int64_t *offsets) {
    const sg_array *table = &call->operands[TABLE];
    int rank = call->operands[VALUES].rank;
    int64_t positions[RUN];
    memset(offsets, 0, (size_t)count * sizeof *offsets);
    for (int which = 0; which < table->rank - rank; which++) {
        const sg_array *index = &call->operands[FIRST_INDEX + which];
        int64_t size = table->shape[rank + which], stride = table->strides[rank + which];
        sg_read_integers(positions, sg_element(index, first), index->strides[rank - 1], index->dtype, count);
        for (int64_t i = 0; i < count; i++) {
            if (positions[i] < -size || positions[i] >= size) {
                sg_fail(call, SG_INDEX_ERROR, "index %lld is out of range for axis %lld of size %lld",
                        (long long)positions[i], (long long)call->integers[1 + which], (long long)size);
                return false;
            }
            offsets[i] += (positions[i] + (positions[i] < 0 ? size : 0)) * stride;
        }
    }
    return true;
}

// Elements of `values`, and those of `table` that go with them. `offsets` is NULL if they are evenly spaced.
typedef struct {
    char *values, *table;
    int64_t values_stride, table_stride, count;
    const int64_t *offsets;
} line;

SG_INLINE int64_t place(line line, int64_t i) { return i * line.table_stride + (line.offsets ? line.offsets[i] : 0); }

SG_INLINE void move(line line, bool takes, int size) {
    for (int64_t i = 0; i < line.count; i++) {
        char *value = line.values + i * line.values_stride * size, *entry = line.table + place(line, i) * size;
        memmove(takes ? value : entry, takes ? entry : value, (size_t)size);
    }
}

static void act(action action, line line, sg_dtype dtype) {
    bool adjacent = !line.offsets && line.values_stride == 1 && line.table_stride == 1;
    const float *values = (const float *)line.values;
    int size = sg_item_size(dtype);
    if (action == ADD && dtype == SG_FLOAT64) {
        for (int64_t i = 0; i < line.count; i++)
            ((double *)line.table)[place(line, i)] += values[i * line.values_stride];
    } else if (action == ADD && adjacent) {
        float *table = (float *)line.table;
        for (int64_t i = 0, left = line.count; left > 0; i += SG_LANES, left -= SG_LANES)
            sg_store_partial(table + i, sg_load_partial(table + i, left) + sg_load_partial(values + i, left), left);
    } else if (action == ADD) {
        for (int64_t i = 0; i < line.count; i++)
            ((float *)line.table)[place(line, i)] += values[i * line.values_stride];
    } else if (adjacent) {
        memmove(action == TAKE ? line.values : line.table, action == TAKE ? line.table : line.values,
                (size_t)(line.count * size));
    } else if (size == 4) {
        move(line, action == TAKE, 4);
    } else if (size == 8) {
        move(line, action == TAKE, 8);
    } else {
        move(line, action == TAKE, size);
    }
}

static void indexed_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *values = &call->operands[VALUES], *table = &call->operands[TABLE];
    int last = values->rank - 1;
    bool whole_rows = true;
    for (int i = FIRST_INDEX; i < call->operand_count; i++)
        whole_rows &= call->operands[i].strides[last] == 0;
    int64_t offsets[RUN], end = sg_lesser((index + 1) * TASK_ELEMENTS, values->size);
    for (int64_t done = index * TASK_ELEMENTS, count; done < end; done += count) {
        count = sg_lesser(end - done, values->shape[last] - done % values->shape[last]);
        count = whole_rows ? count : sg_lesser(count, RUN);
        if (!find_offsets(call, done, whole_rows ? 1 : count, offsets))
            return;
        int64_t start = sg_offset(table, values->rank, done) + (whole_rows ? offsets[0] : 0);
        line line = {sg_element(values, done),
                     (char *)table->data + start * sg_item_size(table->dtype),
                     values->strides[last],
                     table->strides[last],
                     count,
                     whole_rows ? NULL : offsets};
        if (call->integers[0] != CHECK)
            act((action)call->integers[0], line, table->dtype);
    }
}

// Writes go in order on one thread, so the last of a repeated index stays, and sums are the same every time.
static void run_indexed(const sg_call *call) {
    int64_t size = call->operands[VALUES].size;
    sg_parallel(call, sg_divide_up(size, TASK_ELEMENTS), call->integers[0] == TAKE ? size : 0, 0, indexed_task, call);
}

static const char *check_indexed(sg_call *call) {
    SG_REQUIRE(call->operand_count > FIRST_INDEX && call->integer_count == 1 + call->operand_count - FIRST_INDEX);
    SG_REQUIRE(call->integers[0] >= TAKE && call->integers[0] <= CHECK);
    const sg_array *values = &call->operands[VALUES], *table = &call->operands[TABLE];
    SG_REQUIRE(values->data && table->data && values->rank >= 1);
    SG_REQUIRE(table->rank == values->rank + call->operand_count - FIRST_INDEX);
    for (int axis = 0; axis < values->rank; axis++)
        SG_REQUIRE(table->shape[axis] == values->shape[axis]);
    for (const sg_array *index = table + 1; index < call->operands + call->operand_count; index++)
        SG_REQUIRE(index->data && sg_is_integral(index->dtype) && sg_same_shape(index, values));
    if (call->integers[0] == ADD)
        SG_REQUIRE(values->dtype == SG_FLOAT32 && (table->dtype == SG_FLOAT32 || table->dtype == SG_FLOAT64));
    else
        SG_REQUIRE(values->dtype == table->dtype);
    call->written = call->integers[0] == CHECK ? 0 : 1 << (call->integers[0] == TAKE ? VALUES : TABLE);
    return NULL;
}

const sg_kernel sg_indexed_kernel = {
    .name = "indexed",
    .integers = SG_ANY_COUNT,
    .check = check_indexed,
    .run = run_indexed,
};
