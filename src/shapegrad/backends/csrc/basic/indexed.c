// Gathers and scatters. `values` and each index have one shape, and `table` has that shape and then one more axis for
// each index, so that values[p] goes with table[p, index_0[p], index_1[p], ...].
#include "dtypes.h"
#include "positions.h"
#include "simd.h"

enum { VALUES, TABLE, FIRST_INDEX };

// The first integer. The others say what each index is held to.
typedef enum { TAKE, PUT, CHECK, ADD, MAXIMUM, MINIMUM } action;

enum {
    RUN = 1024,       // Offsets worked out at once.
    SHARED_ROWS = 16, // Rows that use them together, where all rows have the same.
    AHEAD = 12,       // How many rows before its turn one is asked for.
    CHUNK = 8,        // Compilers vectorise a loop of a known length.
    TASK_ELEMENTS = 16 * 1024,
    LINE_ELEMENTS = 16,
};

#define NO_ROW INT64_MIN

// A matrix of elements. Strides are in elements.
typedef struct {
    char *data;
    int64_t row, column;
} window;

// Value (i, j) goes with the table's element (i, j), moved on by offset (i, j).
typedef struct {
    window values, table;
    const int64_t *offsets;
    int64_t offsets_row, offsets_column, rows, columns;
} patch;

// The usual case needs no branch for each index. Returns whether all were from 0 up to `size`.
static bool scale_if_inside(int64_t *restrict offsets, const int64_t *restrict indices, int64_t count, int64_t size,
                            int64_t stride) {
    uint64_t signs[CHUNK] = {0}, all = 0, last = (uint64_t)size - 1;
    int64_t i = 0;
    for (; i + CHUNK <= count; i += CHUNK)
        for (int k = 0; k < CHUNK; k++) {
            uint64_t index = (uint64_t)indices[i + k];
            signs[k] |= index | (last - index), offsets[i + k] = (int64_t)(index * (uint64_t)stride);
        }
    for (; i < count; i++) {
        uint64_t index = (uint64_t)indices[i];
        all |= index | (last - index), offsets[i] = (int64_t)(index * (uint64_t)stride);
    }
    for (int k = 0; k < CHUNK; k++)
        all |= signs[k];
    return !(all >> 63);
}

// Adds what index `which` gives to `count` offsets.
static void add_offsets(const sg_call *call, int which, const char *from, int64_t step, int64_t count,
                        int64_t *restrict offsets) {
    const sg_array *table = &call->operands[TABLE], *index = &call->operands[FIRST_INDEX + which];
    int64_t size = table->shape[index->rank + which], stride = table->strides[index->rank + which];
    int64_t widened[RUN], axis = call->integers[1 + which];
    const int64_t *indices = (const int64_t *)from;
    if (index->dtype != SG_INT64) {
        sg_read_integers(widened, from, step, index->dtype, count);
        indices = widened, step = 1;
    }
    if (which == 0 && step == 1 && scale_if_inside(offsets, indices, count, size, stride))
        return;
    for (int64_t i = 0; which == 0 && i < count; i++) {
        int64_t position = sg_position(call, indices[i * step], size, axis);
        offsets[i] = position < 0 ? NO_ROW : position * stride;
    }
    for (int64_t i = 0; which > 0 && i < count; i++) {
        int64_t position = sg_position(call, indices[i * step], size, axis);
        offsets[i] = position < 0 || offsets[i] == NO_ROW ? NO_ROW : offsets[i] + position * stride;
    }
}

SG_INLINE void move_bytes(char *to, const char *from, int64_t bytes) {
    if (bytes < SG_VECTOR_BYTES || bytes > 32 * SG_VECTOR_BYTES) {
        memmove(to, from, (size_t)bytes);
        return;
    }
    for (int64_t next = 0; next < bytes; next += SG_VECTOR_BYTES) {
        int64_t at = sg_lesser(next, bytes - SG_VECTOR_BYTES);
        sg_vec part;
        memcpy(&part, from + at, sizeof part);
        memcpy(to + at, &part, sizeof part);
    }
}

// Combines `count` adjacent entries, at most CHUNK, with as many values.
typedef void (*combiner)(char *entries, const char *values, int count);

#define COMBINER(name, entry_type, value_type, result)                  \
    SG_INLINE void name(char *entries, const char *values, int count) { \
        entry_type results[CHUNK];                                      \
        for (int k = 0; k < count; k++) {                               \
            entry_type entry = ((entry_type *)entries)[k];              \
            value_type value = ((const value_type *)values)[k];         \
            results[k] = result;                                        \
        }                                                               \
        for (int k = 0; k < count; k++)                                 \
            ((entry_type *)entries)[k] = results[k];                    \
    }

COMBINER(add_floats, float, float, entry + value)
COMBINER(add_doubles, double, double, entry + value)
COMBINER(add_widened, double, float, entry + value)
COMBINER(add_integers, uint64_t, uint64_t, entry + value)
COMBINER(larger_float, float, float, value != value ? value : value > entry ? value : entry)
COMBINER(larger_double, double, double, value != value ? value : value > entry ? value : entry)
COMBINER(smaller_float, float, float, value != value ? value : value < entry ? value : entry)
COMBINER(smaller_double, double, double, value != value ? value : value < entry ? value : entry)

// Without a combiner it takes or puts. Where an index names no row, it takes zeros and puts nothing.
SG_INLINE void act_on(char *value, char *entry, bool takes, combiner combine, int64_t count, int size) {
    if (combine)
        combine(entry, value, (int)count);
    else
        memmove(takes ? value : entry, takes ? entry : value, (size_t)(count * size));
}

SG_INLINE void visit(const patch *given, bool takes, combiner combine, int value_size, int entry_size) {
    const patch p = *given; // A copy, which the stores cannot change, stays in registers.
    bool is_adjacent = p.offsets_column == 0 && p.values.column == 1 && p.table.column == 1 && p.columns >= CHUNK;
    bool is_gathered = p.offsets_column == 1 && p.values.column == 1 && p.table.column == 0;
    for (int64_t i = 0; i < p.rows; i++) {
        char *values = p.values.data + i * p.values.row * value_size;
        char *entries = p.table.data + i * p.table.row * entry_size;
        const int64_t *offsets = p.offsets + i * p.offsets_row;
        int64_t j = 0;
        if (is_adjacent && *offsets != NO_ROW) {
            uint64_t soon = (uint64_t)offsets[sg_lesser(AHEAD, p.rows - 1 - i) * p.offsets_row];
            sg_prefetch_row((uintptr_t)entries + soon * (uint64_t)entry_size, p.columns * entry_size);
            char *row = entries + *offsets * entry_size;
            if (!combine) {
                move_bytes(takes ? values : row, takes ? row : values, p.columns * entry_size);
                continue;
            }
            for (; j + CHUNK <= p.columns; j += CHUNK)
                combine(row + j * entry_size, values + j * value_size, CHUNK);
        }
        for (; is_gathered && j < p.columns && offsets[j] != NO_ROW; j++)
            act_on(values + j * value_size, entries + offsets[j] * entry_size, takes, combine, 1, entry_size);
        for (; j < p.columns; j++) {
            char *value = values + j * p.values.column * value_size;
            int64_t offset = offsets[j * p.offsets_column];
            if (__builtin_expect(offset != NO_ROW, true))
                act_on(value, entries + (j * p.table.column + offset) * entry_size, takes, combine, 1, entry_size);
            else if (takes)
                memset(value, 0, (size_t)value_size);
        }
    }
}

SG_INLINE void move(const patch *p, bool takes, int size) {
    SG_UNROLL
    for (int log = 0; log <= 4; log++)
        if (size == 1 << log)
            visit(p, takes, NULL, 1 << log, 1 << log);
}

static void act(const sg_call *call, const patch *p) {
    sg_dtype dtype = call->operands[TABLE].dtype;
    bool is_float = dtype == SG_FLOAT32;
    switch ((action)call->integers[0]) {
    case TAKE:
        move(p, true, sg_item_size(dtype));
        break;
    case PUT:
        move(p, false, sg_item_size(dtype));
        break;
    case CHECK:
        break;
    case ADD:
        if (dtype == SG_INT64)
            visit(p, false, add_integers, 8, 8);
        else if (dtype != call->operands[VALUES].dtype)
            visit(p, false, add_widened, 4, 8);
        else
            is_float ? visit(p, false, add_floats, 4, 4) : visit(p, false, add_doubles, 8, 8);
        break;
    case MAXIMUM:
        is_float ? visit(p, false, larger_float, 4, 4) : visit(p, false, larger_double, 8, 8);
        break;
    case MINIMUM:
        is_float ? visit(p, false, smaller_float, 4, 4) : visit(p, false, smaller_double, 8, 8);
        break;
    }
}

// Each task takes a part of one axis, and all of the others.
typedef struct {
    const sg_call *call;
    int axis;
    int64_t parts;
    bool varies_by_row, varies_by_column; // Whether any index does.
} indexed_plan;

static window window_at(const sg_array *array, const int64_t *coordinates, int rank) {
    int64_t offset = 0;
    for (int axis = 0; axis < rank; axis++)
        offset += coordinates[axis] * array->strides[axis];
    return (window){(char *)array->data + offset * sg_item_size(array->dtype), array->strides[rank - 2],
                    array->strides[rank - 1]};
}

static void run_patch(const indexed_plan *plan, const int64_t *corner, int64_t rows, int64_t columns) {
    const sg_call *call = plan->call;
    int rank = call->operands[VALUES].rank;
    int64_t offsets[RUN], across = plan->varies_by_column ? columns : 1, down = plan->varies_by_row ? rows : 1;
    for (int which = 0; which < call->operand_count - FIRST_INDEX; which++) {
        const sg_array *array = &call->operands[FIRST_INDEX + which];
        window index = window_at(array, corner, rank);
        if (across == 1 || index.row == index.column * across)
            add_offsets(call, which, index.data, across == 1 ? index.row : index.column, down * across, offsets);
        else
            for (int64_t i = 0; i < down; i++)
                add_offsets(call, which, index.data + i * index.row * sg_item_size(array->dtype), index.column, across,
                            offsets + i * across);
    }
    act(call,
        &(patch){window_at(&call->operands[VALUES], corner, rank), window_at(&call->operands[TABLE], corner, rank),
                 offsets, plan->varies_by_row ? across : 0, plan->varies_by_column, rows, columns});
}

static void indexed_task(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const indexed_plan *plan = context;
    const sg_array *values = &plan->call->operands[VALUES];
    int last = values->rank - 1;
    int64_t start[SG_MAX_RANK], stop[SG_MAX_RANK], step[SG_MAX_RANK], at[SG_MAX_RANK];
    for (int axis = 0; axis <= last; axis++) {
        bool is_cut = axis == plan->axis;
        at[axis] = start[axis] = is_cut ? sg_part_start(values->shape[axis], plan->parts, part) : 0;
        stop[axis] = is_cut ? sg_part_start(values->shape[axis], plan->parts, part + 1) : values->shape[axis];
        step[axis] = 1;
    }
    int64_t columns = stop[last] - start[last];
    step[last] = plan->varies_by_column ? sg_lesser(columns, RUN) : columns;
    step[last - 1] =
        !plan->varies_by_column ? RUN : sg_greater(RUN / step[last], plan->varies_by_row ? 1 : SHARED_ROWS);
    for (int axis = last; axis >= 0;) {
        run_patch(plan, at, sg_lesser(step[last - 1], stop[last - 1] - at[last - 1]),
                  sg_lesser(step[last], stop[last] - at[last]));
        for (axis = last; axis >= 0 && (at[axis] += step[axis]) >= stop[axis]; axis--)
            at[axis] = start[axis];
    }
}

// Writes are cut only along an axis that the table has too. Each element is then one thread's, and is written in order:
// the last of a repeated index stays, and sums are the same every time. Ids that may name no row do not repeat.
static void run_indexed(const sg_call *call) {
    const sg_array *values = &call->operands[VALUES], *table = &call->operands[TABLE];
    if (values->size == 0)
        return;
    int last = values->rank - 1;
    bool may_collide = call->integers[0] != TAKE && call->integers[0] != CHECK && call->integers[1] != SG_ROW_OR_NONE;
    indexed_plan plan = {.call = call, .parts = 1};
    for (int i = FIRST_INDEX; i < call->operand_count; i++) {
        plan.varies_by_row |= call->operands[i].strides[last - 1] != 0;
        plan.varies_by_column |= call->operands[i].strides[last] != 0;
    }
    int64_t threads = sg_thread_count(), wanted = sg_divide_up(values->size, TASK_ELEMENTS);
    for (int axis = 0; axis <= last && plan.parts < sg_lesser(wanted, 4 * threads); axis++) {
        // Threads should not share cache lines, and a part of each row is slower than a whole one.
        int64_t length = values->shape[axis];
        if (axis == last && values->size > length)
            length = sg_lesser(length / LINE_ELEMENTS, threads);
        if ((!may_collide || table->strides[axis]) && sg_lesser(length, wanted) > plan.parts)
            plan.axis = axis, plan.parts = sg_lesser(length, wanted);
    }
    sg_parallel(call, plan.parts, values->size, 0, indexed_task, &plan);
}

static const char *check_indexed(sg_call *call) {
    SG_REQUIRE(call->operand_count > FIRST_INDEX && call->integer_count == 1 + call->operand_count - FIRST_INDEX);
    int64_t action = call->integers[0];
    SG_REQUIRE(action >= TAKE && action <= MINIMUM);
    const sg_array *values = &call->operands[VALUES], *table = &call->operands[TABLE];
    SG_REQUIRE(values->data && table->data && values->rank >= 2);
    SG_REQUIRE(table->rank == values->rank + call->operand_count - FIRST_INDEX);
    for (int axis = 0; axis < values->rank; axis++)
        SG_REQUIRE(table->shape[axis] == values->shape[axis]);
    for (const sg_array *index = table + 1; index < call->operands + call->operand_count; index++)
        SG_REQUIRE(index->data && sg_is_integral(index->dtype) && sg_same_shape(index, values));
    bool widens = action == ADD && values->dtype == SG_FLOAT32 && table->dtype == SG_FLOAT64;
    SG_REQUIRE(values->dtype == table->dtype || widens);
    SG_REQUIRE(action < ADD || table->dtype == SG_FLOAT32 || table->dtype == SG_FLOAT64 ||
               (action == ADD && table->dtype == SG_INT64));
    call->written = action == CHECK ? 0 : 1 << (action == TAKE ? VALUES : TABLE);
    return NULL;
}

const sg_kernel sg_indexed_kernel = {
    .name = "indexed",
    .integers = SG_ANY_COUNT,
    .check = check_indexed,
    .run = run_indexed,
};
