// Copies between any two layouts of one shape. Broadcast sources make it a fill, and permuted ones a transposition.
#include "dtypes.h"
#include "simd.h"

enum {
    TASK_ELEMENTS = 16 * 1024,
    SQUARE = 64, // Both sides of a transposed square stay in L1.
};

static void transpose_edge(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t rows,
                           int64_t columns) {
    for (int64_t j = 0; j < columns; j++)
        for (int64_t i = 0; i < rows; i++)
            memcpy(&to[j * to_stride + i], &from[i * from_stride + j], sizeof(real));
}

void sg_transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t rows, int64_t columns) {
    if (rows < SG_LANES || columns < SG_LANES) {
        transpose_edge(to, to_stride, from, from_stride, rows, columns);
        return;
    }
    // The last square in each direction steps back to overlap the one before.
    for (int64_t next_column = 0; next_column < columns; next_column += SG_LANES) {
        for (int64_t next_row = 0; next_row < rows; next_row += SG_LANES) {
            int64_t i = sg_lesser(next_row, rows - SG_LANES), j = sg_lesser(next_column, columns - SG_LANES);
            sg_vec square[SG_LANES];
            sg_load_transposed(square, from + i * from_stride + j, from_stride);
            SG_UNROLL
            for (int lane = 0; lane < SG_LANES; lane++)
                sg_store(to + (j + lane) * to_stride + i, square[lane]);
        }
    }
}

// The operands as a batch of matrices: the columns are the last axis, and the rows one other.
typedef struct {
    sg_array to_batch, from_batch;
    int64_t rows, columns, to_row, to_column, from_row, from_column;
    int64_t task_matrices, task_rows, task_columns, row_tasks, column_tasks;
    int item_size;
    bool transposes;
} copy_plan;

SG_INLINE void copy_items(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count, int size) {
    for (int64_t i = 0; i < count; i++)
        memmove(to + i * to_stride * size, from + i * from_stride * size, (size_t)size);
}

static void copy_reversed(real *to, const real *last, int64_t count) {
    for (; count >= SG_LANES; count -= SG_LANES, to += SG_LANES, last -= SG_LANES) {
        sg_vec forwards = sg_load(last - (SG_LANES - 1)), backwards;
        SG_UNROLL
        for (int lane = 0; lane < SG_LANES; lane++)
            backwards[lane] = forwards[SG_LANES - 1 - lane];
        sg_store(to, backwards);
    }
    copy_items((char *)to, 1, (const char *)last, -1, count, sizeof(real));
}

SG_INLINE void fill(char *to, const char *item, int64_t count, int size) {
    typedef uint64_t words __attribute__((vector_size(SG_VECTOR_BYTES)));
    uint64_t bits = 0;
    memcpy(&bits, item, (size_t)size);
    words repeated = (words){0} + bits * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)));
    for (; count >= SG_VECTOR_BYTES / size; count -= SG_VECTOR_BYTES / size, to += SG_VECTOR_BYTES)
        memcpy(to, &repeated, sizeof repeated);
    copy_items(to, 1, (const char *)&bits, 0, count, size);
}

static bool is_zero(const char *item, int size) { return !memcmp(item, (const char[16]){0}, (size_t)size); }

static void copy_row(const copy_plan *plan, char *to, const char *from, int64_t count) {
    int64_t to_stride = plan->to_column, from_stride = plan->from_column;
    if (to_stride == 1 && from_stride == 1) {
        memmove(to, from, (size_t)(count * plan->item_size));
    } else if (to_stride == 1 && from_stride == 0 && count >= TASK_ELEMENTS / 2 && is_zero(from, plan->item_size)) {
        memset(to, 0, (size_t)(count * plan->item_size)); // It can write whole lines without reading them first.
    } else if (to_stride == 1 && from_stride == 0 && plan->item_size == sizeof(real)) {
        sg_uint bits;
        memcpy(&bits, from, sizeof bits);
        for (int64_t i = 0; i < count; i += SG_LANES)
            sg_store_partial((real *)to + i, (sg_vec)((sg_uvec){0} + bits), count - i);
    } else if (to_stride == 1 && from_stride == 0 && plan->item_size <= 8) {
        SG_UNROLL
        for (int size = 1; size <= 8; size *= 2)
            if (size == plan->item_size)
                fill(to, from, count, size);
    } else if (to_stride == 1 && from_stride == -1 && plan->item_size == sizeof(real)) {
        copy_reversed((real *)to, (const real *)from, count);
    } else if (plan->item_size == 1) {
        copy_items(to, to_stride, from, from_stride, count, 1);
    } else if (plan->item_size == 2) {
        copy_items(to, to_stride, from, from_stride, count, 2);
    } else if (plan->item_size == 4) {
        copy_items(to, to_stride, from, from_stride, count, 4);
    } else if (plan->item_size == 8) {
        copy_items(to, to_stride, from, from_stride, count, 8);
    } else {
        copy_items(to, to_stride, from, from_stride, count, 16);
    }
}

static void copy_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const copy_plan *plan = context;
    int64_t column = index % plan->column_tasks * plan->task_columns;
    int64_t row = index / plan->column_tasks % plan->row_tasks * plan->task_rows;
    int64_t first = index / plan->column_tasks / plan->row_tasks * plan->task_matrices;
    int64_t rows = sg_lesser(plan->task_rows, plan->rows - row);
    int64_t columns = sg_lesser(plan->task_columns, plan->columns - column), size = plan->item_size;
    const sg_array *to_batch = &plan->to_batch, *from_batch = &plan->from_batch;
    for (int64_t matrix = first; matrix < sg_lesser(first + plan->task_matrices, to_batch->size); matrix++) {
        char *to = (char *)to_batch->data +
                   (sg_offset(to_batch, to_batch->rank, matrix) + row * plan->to_row + column * plan->to_column) * size;
        const char *from = (char *)from_batch->data + (sg_offset(from_batch, from_batch->rank, matrix) +
                                                       row * plan->from_row + column * plan->from_column) *
                                                          size;
        if (plan->transposes)
            sg_transpose((real *)to, plan->to_row, (const real *)from, plan->from_column, columns, rows);
        else
            for (int64_t i = 0; i < rows; i++)
                copy_row(plan, to + i * plan->to_row * size, from + i * plan->from_row * size, columns);
    }
}

static void run_copy(const sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    if (to->size == 0)
        return;
    int last = to->rank - 1, row_axis = last - 1;
    copy_plan plan = {.rows = 1, .columns = 1, .item_size = sg_item_size(to->dtype)};
    if (last >= 0)
        plan.columns = to->shape[last], plan.to_column = to->strides[last], plan.from_column = from->strides[last];
    if (last <= 0 && to->size <= TASK_ELEMENTS) {
        copy_row(&plan, to->data, from->data, to->size);
        return;
    }
    // Where the source is adjacent along another axis than the destination, go by squares.
    bool by_squares = false;
    for (int axis = 0; axis < last && plan.from_column != 0 && plan.from_column != 1; axis++)
        if (from->strides[axis] == 1)
            row_axis = axis, by_squares = true;
    int64_t shape[SG_MAX_RANK], to_strides[SG_MAX_RANK], from_strides[SG_MAX_RANK];
    int rank = 0;
    for (int axis = 0; axis < last; axis++) {
        if (axis == row_axis)
            plan.rows = to->shape[axis], plan.to_row = to->strides[axis], plan.from_row = from->strides[axis];
        else
            shape[rank] = to->shape[axis], to_strides[rank] = to->strides[axis],
            from_strides[rank++] = from->strides[axis];
    }
    int64_t matrices = to->size / plan.rows / plan.columns;
    plan.to_batch = (sg_array){to->data, shape, to_strides, matrices, rank, to->dtype};
    plan.from_batch = (sg_array){from->data, shape, from_strides, matrices, rank, to->dtype};
    plan.transposes = by_squares && plan.item_size == sizeof(real) && plan.to_column == 1;
    plan.task_columns = sg_lesser(plan.columns, by_squares && plan.rows >= SG_LANES ? SQUARE : TASK_ELEMENTS);
    plan.task_rows = sg_lesser(plan.rows, sg_greater(TASK_ELEMENTS / plan.task_columns, by_squares ? SQUARE : 1));
    plan.task_matrices = sg_divide_up(TASK_ELEMENTS, plan.task_rows * plan.task_columns);
    plan.row_tasks = sg_divide_up(plan.rows, plan.task_rows);
    plan.column_tasks = sg_divide_up(plan.columns, plan.task_columns);
    int64_t tasks = sg_divide_up(matrices, plan.task_matrices) * plan.row_tasks * plan.column_tasks;
    sg_parallel(call, tasks, to->size, 0, copy_task, &plan);
}

static const char *check_copy(sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    SG_REQUIRE(to->dtype == from->dtype && sg_same_shape(to, from));
    return NULL;
}

const sg_kernel sg_copy_kernel = {
    .name = "copy",
    .signature = "out any[...], in any[...]",
    .check = check_copy,
    .run = run_copy,
};
