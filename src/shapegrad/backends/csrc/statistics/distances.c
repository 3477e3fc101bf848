// The 1-norm or 2-norm of the difference of each pair of rows, and its gradient.
//
// Tiles in registers make this about as fast as a matrix product, without the cancellation of expanding the square.
#include "simd.h"

enum {
    ROWS = 4, // A tile of distances,
    VECTORS = 2,
    COLUMNS = VECTORS * SG_LANES,
    GRADIENT_ROWS = 6, // and of gradients, which is one vector wide.
    RUN = 256,         // Terms that are packed and summed at a time. The panel stays in L1, and long sums accurate.
    TASK_ROWS = 96,
};

typedef struct {
    const sg_call *call;
    int64_t m, n, d, row_tasks, column_tasks;
    bool squares;
} pairs_plan;

// One task's part: rows from `row` up to `end` of one matrix, from `column` on.
typedef struct {
    int64_t matrix, row, end, column;
} pairs_part;

static pairs_part part_at(const pairs_plan *plan, int64_t index, int64_t width) {
    int64_t row = index / plan->column_tasks % plan->row_tasks * TASK_ROWS;
    return (pairs_part){index / plan->column_tasks / plan->row_tasks, row, sg_lesser(row + TASK_ROWS, plan->m),
                        index % plan->column_tasks * width};
}

static real *matrix_of(const pairs_plan *plan, int operand, int64_t matrix) {
    const sg_array *array = &plan->call->operands[operand];
    return (real *)array->data + matrix * array->shape[1] * array->shape[2];
}

SG_INLINE void add_differences(sg_vec sums[ROWS][VECTORS], const real *const rows[ROWS], const real *panel,
                               int64_t count, bool squares) {
    for (int64_t k = 0; k < count; k++) {
        SG_UNROLL
        for (int i = 0; i < ROWS; i++) {
            SG_UNROLL
            for (int j = 0; j < VECTORS; j++) {
                sg_vec gap = sg_splat(rows[i][k]) - sg_load(panel + k * COLUMNS + j * SG_LANES);
                sums[i][j] = squares ? sg_fma(gap, gap, sums[i][j]) : sums[i][j] + sg_abs(gap);
            }
        }
    }
}

SG_INLINE void distances_of_part(const pairs_plan *plan, pairs_part part, real *panel, bool squares) {
    real *to = matrix_of(plan, 0, part.matrix) + part.column;
    const real *x = matrix_of(plan, 1, part.matrix), *y = matrix_of(plan, 2, part.matrix) + part.column * plan->d;
    int64_t columns = sg_lesser(COLUMNS, plan->n - part.column);
    for (int64_t start = 0; start < plan->d; start += RUN) {
        int64_t count = sg_lesser(RUN, plan->d - start);
        if (columns < COLUMNS)
            memset(panel, 0, (size_t)count * COLUMNS * sizeof(real));
        sg_transpose(panel, COLUMNS, y + start, plan->d, columns, count);
        for (int64_t row = part.row; row < part.end; row += ROWS) {
            sg_vec sums[ROWS][VECTORS] = {0};
            const real *rows[ROWS];
            SG_UNROLL
            for (int i = 0; i < ROWS; i++)
                rows[i] = x + sg_lesser(row + i, part.end - 1) * plan->d + start;
            add_differences(sums, rows, panel, count, squares);
            SG_UNROLL
            for (int i = 0; i < ROWS; i++) {
                SG_UNROLL
                for (int j = 0; j < VECTORS; j++) {
                    int64_t left = columns - j * SG_LANES;
                    if (row + i >= part.end || left <= 0)
                        continue;
                    real *place = to + (row + i) * plan->n + j * SG_LANES;
                    sg_vec sum = start ? sums[i][j] + sg_load_partial(place, left) : sums[i][j];
                    sg_store_partial(place, squares && start + count == plan->d ? sg_sqrt(sum) : sum, left);
                }
            }
        }
    }
}

static void distances_task(const void *context, int64_t index, void *scratch) {
    const pairs_plan *plan = context;
    if (plan->squares)
        distances_of_part(plan, part_at(plan, index, COLUMNS), scratch, true);
    else
        distances_of_part(plan, part_at(plan, index, COLUMNS), scratch, false);
}

// Denormals are zero, so every other number reaches 1 when it is scaled. NaN stays.
SG_INLINE sg_vec sign_of(sg_vec x) {
    return sg_min(sg_splat(1), sg_max(sg_splat(-1), x * SG_PICK(0x1p126f, 0x1p1022)));
}

SG_INLINE void gradient_of_part(const pairs_plan *plan, pairs_part part, sg_vec *panel, bool squares) {
    real *to = matrix_of(plan, 0, part.matrix) + part.column;
    const real *x = matrix_of(plan, 1, part.matrix) + part.column, *y = matrix_of(plan, 2, part.matrix) + part.column;
    int64_t left = plan->d - part.column;
    for (int64_t start = 0; start < plan->n; start += RUN) {
        int64_t count = sg_lesser(RUN, plan->n - start);
        for (int64_t j = 0; j < count; j++)
            panel[j] = sg_load_partial(y + (start + j) * plan->d, left);
        for (int64_t row = part.row; row < part.end; row += GRADIENT_ROWS) {
            sg_vec sums[GRADIENT_ROWS] = {0}, mine[GRADIENT_ROWS];
            const real *weights[GRADIENT_ROWS];
            SG_UNROLL
            for (int i = 0; i < GRADIENT_ROWS; i++) {
                int64_t held = sg_lesser(row + i, part.end - 1);
                mine[i] = sg_load_partial(x + held * plan->d, left);
                weights[i] = matrix_of(plan, 3, part.matrix) + held * plan->n + start;
            }
            for (int64_t j = 0; j < count; j++) {
                SG_UNROLL
                for (int i = 0; i < GRADIENT_ROWS; i++) {
                    sg_vec gap = mine[i] - panel[j];
                    sums[i] = sg_fma(sg_splat(weights[i][j]), squares ? gap : sign_of(gap), sums[i]);
                }
            }
            SG_UNROLL
            for (int i = 0; i < GRADIENT_ROWS; i++) {
                real *place = to + sg_lesser(row + i, part.end - 1) * plan->d;
                if (row + i < part.end)
                    sg_store_partial(place, start ? sums[i] + sg_load_partial(place, left) : sums[i], left);
            }
        }
    }
}

static void gradient_task(const void *context, int64_t index, void *scratch) {
    const pairs_plan *plan = context;
    if (plan->squares)
        gradient_of_part(plan, part_at(plan, index, SG_LANES), scratch, true);
    else
        gradient_of_part(plan, part_at(plan, index, SG_LANES), scratch, false);
}

static void run_pairs(const sg_call *call, int64_t width, sg_task task) {
    const sg_array *to = &call->operands[0], *x = &call->operands[1], *y = &call->operands[2];
    pairs_plan plan = {call, x->shape[1], y->shape[1], x->shape[2], .squares = call->integers[0] == 2};
    plan.row_tasks = sg_divide_up(plan.m, TASK_ROWS), plan.column_tasks = sg_divide_up(to->shape[2], width);
    int64_t work = sg_lesser(x->size, SG_PARALLEL_WORK * 16) * sg_lesser(plan.n, SG_PARALLEL_WORK * 16) / 16;
    sg_parallel(call, to->shape[0] * plan.row_tasks * plan.column_tasks, work, RUN * COLUMNS * sizeof(real), task,
                &plan);
}

static void run_distances(const sg_call *call) { run_pairs(call, COLUMNS, distances_task); }
static void run_distances_gradient(const sg_call *call) { run_pairs(call, SG_LANES, gradient_task); }

static const char *check_pairs(sg_call *call) {
    SG_REQUIRE(call->operands[1].size > 0 && call->operands[2].size > 0);
    return NULL;
}

// The integer is the norm's order.
const sg_kernel sg_distances_kernel = {
    .name = "distances",
    .signature = "out real[batch m n] dense, in real[batch m d] dense, in real[batch n d] dense",
    .integers = 1,
    .check = check_pairs,
    .run = run_distances,
};

// For each row of x, the sum over the rows of y of a weight times their difference, or for order 1 times its sign.
const sg_kernel sg_distances_gradient_kernel = {
    .name = "distances_gradient",
    .signature =
        "out real[batch m d] dense, in real[batch m d] dense, in real[batch n d] dense, in real[batch m n] dense",
    .integers = 1,
    .check = check_pairs,
    .run = run_distances_gradient,
};
