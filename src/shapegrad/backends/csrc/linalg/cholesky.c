// The Cholesky factor L, and its gradient. Both start from the upper triangle of their result, and mirror each block
// that they finish, so that every solve is from the left.
#include "triangular.h"

enum { LEAF = 16, STRIP_COLUMNS = 64 };

typedef struct {
    const sg_call *call;
    sg_window c;
    sg_matrix a, b;
    int64_t n, k, width;
} upper_product;

static void upper_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const upper_product *p = context;
    // Tall strips go first, so that the threads finish together.
    int64_t first = (sg_divide_up(p->n, p->width) - 1 - index) * p->width, end = sg_lesser(first + p->width, p->n);
    sg_add_product(p->call, sg_corner(p->c, 0, first), p->a, sg_starting_at(p->b, 0, first), end, end - first, p->k);
}

// C (n, n) += A (n, k) B (k, n) on and above the diagonal. Some of what is below it changes too.
static void add_upper_product(const sg_call *call, sg_window c, sg_matrix a, sg_matrix b, int64_t n, int64_t k) {
    upper_product p = {
        call, c, a, b, n, k, n > 4 * STRIP_COLUMNS ? STRIP_COLUMNS : sg_greater(STRIP_COLUMNS / 2, SG_TILE_COLUMNS)};
    sg_parallel(call, sg_divide_up(n, p.width), sg_product_work(1, n, n, k) / 2, 0, upper_task, &p);
}

// Copies the block (half, rest) that is right of the first `half` columns to below the diagonal.
static void mirror(sg_window w, int64_t half, int64_t rest) {
    for (int64_t row = 0; row < half; row += STRIP_COLUMNS)
        sg_transpose(sg_at(w, half, row), w.stride, sg_at(w, row, half), w.stride, sg_lesser(STRIP_COLUMNS, half - row),
                     rest);
}

static int64_t factor_leaf(sg_window w, int64_t n) {
    for (int64_t j = 0; j < n; j++) {
        real *row = sg_at(w, j, 0), root = 1;
        for (int64_t i = j; i < n; i++) {
            real sum = -row[i], *other = sg_at(w, i, 0);
            for (int64_t p = 0; p < j; p++)
                sum -= row[p] * other[p];
            if (i == j && sum <= 0)
                return j + 1;
            row[i] = 0;
            other[j] = i == j ? (root = SG_PICK(sqrtf, sqrt)(sum)) : sum / root;
        }
    }
    return 0;
}

// Turns -A into L. Returns the size of the first leading block that is not positive definite, or 0.
static int64_t factor(const sg_call *call, sg_window w, int64_t n) {
    if (n <= LEAF)
        return factor_leaf(w, n);
    int64_t half = sg_first_half(n), rest = n - half, failed = factor(call, w, half);
    if (failed)
        return failed;
    sg_solve_negated(call, (sg_triangle){.matrix = sg_reading(w, 0, 0)}, sg_corner(w, 0, half), half, rest);
    mirror(w, half, rest);
    add_upper_product(call, sg_corner(w, half, half), sg_reading(w, half, 0), sg_reading(w, 0, half), rest, half);
    for (int64_t row = 0; row < half; row++)
        memset(sg_at(w, row, half), 0, (size_t)rest * sizeof(real));
    failed = factor(call, sg_corner(w, half, half), rest);
    return failed ? half + failed : 0;
}

static void factor_one(const sg_call *call, int64_t index) {
    int32_t *failures = call->operands[1].data;
    int64_t failed = factor(call, sg_window_in(call->operands, index), sg_rows_of(call->operands));
    if (failures)
        failures[index] = (int32_t)failed;
    else if (failed)
        sg_fail(call, SG_LINALG_ERROR, "cholesky: matrix is not positive definite");
}

static void run_factor(const sg_call *call) { sg_for_each_matrix(call, factor_one); }

static const char *check_factor(sg_call *call) {
    const sg_array *w = &call->operands[0], *failures = &call->operands[1];
    SG_REQUIRE(sg_is_system(w, w));
    SG_REQUIRE(!failures->data || failures->size == w->size / sg_rows_of(w) / sg_rows_of(w));
    return NULL;
}

// Operands: -A, which becomes L, and where to put what `factor` returns. Without that, a failure is an error.
const sg_kernel sg_cholesky_kernel = {
    .name = "cholesky",
    .signature = "out real[...] dense, out i32[...] dense optional",
    .check = check_factor,
    .run = run_factor,
};

// `reverse` with blocks of one row.
static void reverse_leaf(sg_window w, sg_matrix lower, int64_t n) {
    for (int64_t j = n - 1; j >= 0; j--)
        for (int64_t k = n - 1; k >= j; k--) {
            real sum = -*sg_at(w, j, k);
            for (int64_t i = j + 1; i < n; i++)
                sum -= sg_entry(lower, i, j) * *sg_at(w, k, i);
            *sg_at(w, j, k) = *sg_at(w, k, j) = sum / sg_entry(lower, j, j);
        }
}

// The steps of `factor` backwards, in 2 n^3 / 3 operations where the closed formula takes 4 n^3. With G the gradient of
// L, it turns -G^T / 2 into the symmetric gradient of A.
static void reverse(const sg_call *call, sg_window w, sg_matrix lower, int64_t n) {
    if (n <= LEAF) {
        reverse_leaf(w, lower, n);
        return;
    }
    int64_t half = sg_first_half(n), rest = n - half;
    sg_matrix upper = {lower.data, lower.column_stride, lower.row_stride}, beside = sg_starting_at(upper, 0, half);
    reverse(call, sg_corner(w, half, half), sg_starting_at(lower, half, half), rest);
    sg_add_product(call, sg_corner(w, 0, half), beside, sg_reading(w, half, half), half, rest, rest);
    sg_solve_negated(call, (sg_triangle){upper, .upper = true}, sg_corner(w, 0, half), half, rest);
    mirror(w, half, rest);
    add_upper_product(call, w, beside, sg_reading(w, half, 0), half, rest);
    reverse(call, w, lower, half);
}

static void reverse_one(const sg_call *call, int64_t index) {
    reverse(call, sg_window_in(call->operands, index), sg_matrix_in(&call->operands[1], index),
            sg_rows_of(call->operands));
}

static void run_reverse(const sg_call *call) { sg_for_each_matrix(call, reverse_one); }

static const char *check_reverse(sg_call *call) {
    SG_REQUIRE(sg_is_system(&call->operands[0], &call->operands[1]) &&
               sg_same_shape(&call->operands[0], &call->operands[1]));
    return NULL;
}

// Operands: what `reverse` turns into the gradient, and L.
const sg_kernel sg_cholesky_gradient_kernel = {
    .name = "cholesky_gradient",
    .signature = "out real[...] dense, in real[...]",
    .check = check_reverse,
    .run = run_reverse,
};
