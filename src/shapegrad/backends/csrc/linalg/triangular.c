// Triangular systems, and what the factorisations share.
#include "triangular.h"

enum {
    LEAF_ROWS = 24,
    LEAF_VECTORS = 4,   // Enough sums to hide most of their latency.
    STRIP_COLUMNS = 64, // A task has as many at least, and at most four times as many.
    TASK_WORK = 4 * 1024,
};

void sg_add_product(const sg_call *call, sg_window c, sg_matrix a, sg_matrix b, int64_t m, int64_t n, int64_t k) {
    sg_product product = {
        .m = m, .n = n, .k = k, .a = a, .b = b, .c = c.data, .c_stride = c.stride, .accumulate = true};
    if (n == 1 && c.stride == 1) { // The GEMM's vectors run along the columns.
        product.m = 1, product.n = m;
        product.a = (sg_matrix){b.data, 1, b.row_stride},
        product.b = (sg_matrix){a.data, a.column_stride, a.row_stride};
    }
    sg_gemm_parallel(call, &product);
}

// Substitution on `vectors` vectors of columns, of which `columns` exist.
SG_INLINE void substitute(sg_triangle t, sg_window x, int64_t n, int vectors, int64_t columns) {
    if (t.upper) { // Read backwards, it is lower.
        t.matrix =
            (sg_matrix){sg_starting_at(t.matrix, n - 1, n - 1).data, -t.matrix.row_stride, -t.matrix.column_stride};
        x = (sg_window){sg_at(x, n - 1, 0), -x.stride};
    }
    sg_vec solved[LEAF_ROWS][LEAF_VECTORS];
    for (int64_t i = 0; i < n; i++) {
        sg_vec sums[LEAF_VECTORS];
        SG_UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] = sg_load_partial(sg_at(x, i, v * SG_LANES), columns - v * SG_LANES);
        for (int64_t j = 0; j < i; j++) {
            sg_vec factor = sg_splat(sg_entry(t.matrix, i, j));
            SG_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v] = sg_fma(factor, solved[j][v], sums[v]);
        }
        SG_UNROLL
        for (int v = 0; v < vectors; v++) {
            solved[i][v] = t.unit ? 0 - sums[v] : (0 - sums[v]) / sg_entry(t.matrix, i, i);
            sg_store_partial(sg_at(x, i, v * SG_LANES), solved[i][v], columns - v * SG_LANES);
        }
    }
}

static void solve_leaf(sg_triangle t, sg_window x, int64_t n, int64_t columns) {
    int64_t j = 0;
    for (; j + LEAF_VECTORS * SG_LANES <= columns; j += LEAF_VECTORS * SG_LANES)
        substitute(t, sg_corner(x, 0, j), n, LEAF_VECTORS, LEAF_VECTORS * SG_LANES);
    for (; j < columns; j += SG_LANES)
        substitute(t, sg_corner(x, 0, j), n, 1, columns - j);
}

static void solve_by_halves(const sg_call *call, sg_triangle t, sg_window x, int64_t n, int64_t columns) {
    if (n <= LEAF_ROWS) {
        solve_leaf(t, x, n, columns);
        return;
    }
    // The rows from `first` are solved first, and those from `second` depend on them.
    int64_t count = sg_round_up(n / 2, LEAF_ROWS), rest = n - count;
    int64_t first = t.upper ? rest : 0, second = t.upper ? 0 : count;
    sg_triangle part = t;
    part.matrix = sg_starting_at(t.matrix, first, first);
    solve_by_halves(call, part, sg_corner(x, first, 0), count, columns);
    sg_add_product(call, sg_corner(x, second, 0), sg_starting_at(t.matrix, second, first), sg_reading(x, first, 0),
                   rest, columns, count);
    part.matrix = sg_starting_at(t.matrix, second, second);
    solve_by_halves(call, part, sg_corner(x, second, 0), rest, columns);
}

typedef struct {
    const sg_call *call;
    sg_triangle t;
    sg_window x;
    int64_t n, columns, width;
} strips;

static void strip_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const strips *s = context;
    int64_t first = index * s->width;
    solve_by_halves(s->call, s->t, sg_corner(s->x, 0, first), s->n, sg_lesser(s->width, s->columns - first));
}

void sg_solve_negated(const sg_call *call, sg_triangle t, sg_window x, int64_t n, int64_t columns) {
    if (columns <= STRIP_COLUMNS) {
        solve_by_halves(call, t, x, n, columns);
        return;
    }
    int64_t count = sg_round_up(sg_divide_up(columns, 4 * STRIP_COLUMNS), sg_thread_count());
    strips s = {call, t, x, n, columns, sg_round_up(sg_divide_up(columns, count), STRIP_COLUMNS / 2)};
    sg_parallel(call, sg_divide_up(columns, s.width), sg_product_work(1, n, columns, n), 0, strip_task, &s);
}

typedef struct {
    const sg_call *call;
    void (*function)(const sg_call *call, int64_t index);
    int64_t count, per_task;
} batch;

static void batch_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const batch *b = context;
    for (int64_t index = task * b->per_task; index < sg_lesser((task + 1) * b->per_task, b->count); index++)
        b->function(b->call, index);
}

void sg_for_each_matrix(const sg_call *call, void (*function)(const sg_call *call, int64_t index)) {
    int64_t rows = sg_rows_of(call->operands), columns = sg_columns_of(call->operands);
    int64_t count = call->operands->size / rows / columns, work = sg_product_work(count, rows, columns, rows);
    batch b = {call, function, count, sg_divide_up(TASK_WORK, sg_divide_up(work, count))};
    sg_parallel(call, sg_divide_up(count, b.per_task), count < sg_thread_count() || count == 1 ? 0 : work, 0,
                batch_task, &b);
}

bool sg_is_system(const sg_array *squares, const sg_array *stack) {
    return stack->rank >= 2 && squares->rank == stack->rank && stack->size > 0 &&
           memcmp(squares->shape, stack->shape, (size_t)(stack->rank - 1) * sizeof(int64_t)) == 0 &&
           sg_rows_of(squares) == sg_columns_of(squares);
}

static void solve_one(const sg_call *call, int64_t index) {
    const sg_array *x = &call->operands[0];
    sg_triangle t = {sg_matrix_in(&call->operands[1], index), call->integers[0], call->integers[1]};
    for (int64_t i = 0; !t.unit && i < sg_rows_of(x); i++)
        if (sg_entry(t.matrix, i, i) == 0) {
            sg_fail(call, SG_LINALG_ERROR, "solve_triangular: singular matrix");
            return;
        }
    sg_solve_negated(call, t, sg_window_in(x, index), sg_rows_of(x), sg_columns_of(x));
}

static void run_solve(const sg_call *call) { sg_for_each_matrix(call, solve_one); }

static const char *check_solve(sg_call *call) {
    SG_REQUIRE(sg_is_system(&call->operands[1], &call->operands[0]));
    return NULL;
}

// Operands: -B, which becomes the solution, and the matrices. Integers: whether they are upper, and unitriangular.
const sg_kernel sg_solve_triangular_kernel = {
    .name = "solve_triangular",
    .signature = "out real[...] dense, in real[...]",
    .integers = 2,
    .check = check_solve,
    .run = run_solve,
};
