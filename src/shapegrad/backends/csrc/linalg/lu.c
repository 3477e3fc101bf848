// P A = L U with partial pivoting, and the solutions and determinants that follow from it.
//
// L and U share a matrix, without the ones on L's diagonal. Step i exchanged row i with row pivots[i].
#include "triangular.h"

enum { PANEL_COLUMNS = 16 };

static void swap_runs(real *a, real *b, int64_t count) {
    for (int64_t at = 0; a != b && at < count; at += SG_LANES) {
        sg_vec x = sg_load_partial(a + at, count - at), y = sg_load_partial(b + at, count - at);
        sg_store_partial(a + at, y, count - at), sg_store_partial(b + at, x, count - at);
    }
}

// The position of the first largest magnitude, or of a NaN, which so reaches the determinant.
static int64_t find_pivot(const real *column, int64_t first, int64_t end) {
    int64_t best = first;
    real largest = 0;
    for (int64_t i = first; i < end && largest == largest; i++)
        if (!(SG_PICK(fabsf, fabs)(column[i]) <= largest))
            best = i, largest = SG_PICK(fabsf, fabs)(column[i]);
    return best;
}

// to = (to + factor * from) / divisor.
SG_INLINE void combine(real *to, const real *from, real factor, real divisor, int64_t count) {
    int64_t i = 0;
    for (; i + SG_LANES <= count; i += SG_LANES)
        sg_store(to + i, (sg_load(to + i) + (from ? factor * sg_load(from + i) : sg_zero())) / divisor);
    for (; i < count; i++)
        to[i] = (to[i] + (from ? factor * from[i] : 0)) / divisor;
}

// Eliminates `width` columns from `first` on. They are transposed meanwhile, so that vectors run along them.
static void factor_panel(sg_window w, int32_t *pivots, int64_t n, int64_t first, int64_t width) {
    int64_t rows = n - first;
    sg_window panel = {sg_thread_buffer(), rows};
    sg_transpose(panel.data, rows, sg_at(w, first, first), w.stride, rows, width);
    for (int64_t j = 0; j < width; j++) {
        real *column = sg_at(panel, j, 0);
        int64_t best = find_pivot(column, j, rows), below = rows - j - 1;
        pivots[first + j] = (int32_t)(first + best);
        swap_runs(sg_at(w, first + j, 0), sg_at(w, first + best, 0), width < n ? n : 0);
        for (int64_t k = 0; k < width; k++) {
            real *other = sg_at(panel, k, 0), chosen = other[best];
            other[best] = other[j], other[j] = k < j ? chosen : 0 - chosen;
        }
        if (column[j] != 0)
            combine(column + j + 1, NULL, 0, -column[j], below);
        for (int64_t k = j + 1; k < width; k++)
            combine(sg_at(panel, k, j + 1), column + j + 1, *sg_at(panel, k, j), 1, below);
    }
    sg_transpose(sg_at(w, first, first), w.stride, panel.data, rows, width, rows);
}

static void factor(const sg_call *call, sg_window w, int32_t *pivots, int64_t n, int64_t first, int64_t width) {
    if (width <= PANEL_COLUMNS && width * (n - first) <= SG_PACKING_FLOATS) {
        factor_panel(w, pivots, n, first, width);
        return;
    }
    int64_t half = width > PANEL_COLUMNS ? sg_round_up(width / 2, PANEL_COLUMNS) : width / 2;
    int64_t second = first + half, rest = width - half;
    factor(call, w, pivots, n, first, half);
    sg_solve_negated(call, (sg_triangle){sg_reading(w, first, first), .unit = true}, sg_corner(w, first, second), half,
                     rest);
    sg_add_product(call, sg_corner(w, second, second), sg_reading(w, second, first), sg_reading(w, first, second),
                   n - second, rest, half);
    factor(call, w, pivots, n, second, rest);
}

static void factor_one(const sg_call *call, int64_t index) {
    int64_t n = sg_rows_of(call->operands);
    factor(call, sg_window_in(call->operands, index), (int32_t *)call->operands[1].data + index * n, n, 0, n);
}

static void run_factor(const sg_call *call) { sg_for_each_matrix(call, factor_one); }

// Whether `pivots` has a row for each of the matrices of `factors`.
static bool are_factors(const sg_array *factors, const sg_array *pivots) {
    return sg_is_system(factors, factors) && pivots->rank == factors->rank - 1 &&
           memcmp(pivots->shape, factors->shape, (size_t)pivots->rank * sizeof(int64_t)) == 0;
}

static const char *check_factor(sg_call *call) {
    SG_REQUIRE(are_factors(&call->operands[0], &call->operands[1]) && sg_rows_of(call->operands) <= SG_PACKING_FLOATS);
    return NULL;
}

// Operands: -A, which becomes L and U, and the pivots. A singular matrix is no error here.
const sg_kernel sg_lu_kernel = {
    .name = "lu",
    .signature = "out real[...] dense, out i32[...] dense",
    .check = check_factor,
    .run = run_factor,
};

static void solve_one(const sg_call *call, int64_t index) {
    const sg_array *pivots = &call->operands[2];
    const volatile int32_t *rows = (const int32_t *)pivots->data + sg_offset(pivots, pivots->rank - 1, index);
    sg_window x = sg_window_in(call->operands, index);
    sg_matrix factors = sg_matrix_in(&call->operands[1], index);
    int64_t n = sg_rows_of(call->operands), columns = sg_columns_of(call->operands);
    for (int64_t i = 0; i < n; i++) {
        int64_t other = rows[i];
        if (sg_entry(factors, i, i) == 0 || other < 0 || other >= n) {
            sg_fail(call, SG_LINALG_ERROR, "%s: singular matrix", call->integers[0] ? "inv" : "solve");
            return;
        }
        swap_runs(sg_at(x, i, 0), sg_at(x, other, 0), columns);
    }
    // The two negations cancel.
    sg_solve_negated(call, (sg_triangle){factors, .unit = true}, x, n, columns);
    sg_solve_negated(call, (sg_triangle){factors, .upper = true}, x, n, columns);
}

static void run_solve(const sg_call *call) { sg_for_each_matrix(call, solve_one); }

static const char *check_solve(sg_call *call) {
    SG_REQUIRE(sg_is_system(&call->operands[1], &call->operands[0]) &&
               are_factors(&call->operands[1], &call->operands[2]));
    return NULL;
}

// Operands: B, which becomes the solution, and what "lu" gave. Integer: whether an error is to name `inv`.
const sg_kernel sg_lu_solve_kernel = {
    .name = "lu_solve",
    .signature = "out real[...] dense, in real[...], in i32[...] inner",
    .integers = 1,
    .check = check_solve,
    .run = run_solve,
};

static void run_determinant(const sg_call *call) {
    real *values = call->operands[0].data, *logarithms = call->operands[1].data;
    const int32_t *pivots = call->operands[3].data;
    int64_t n = sg_rows_of(&call->operands[2]);
    for (int64_t index = 0; index < call->operands[0].size; index++) {
        sg_window factors = sg_window_in(&call->operands[2], index);
        double fraction = 1, exponent = 0; // Apart, so that no partial product overflows.
        for (int64_t i = 0; i < n; i++) {
            int scale = 0, carry = 0;
            fraction = frexp(fraction * frexp(*sg_at(factors, i, i), &scale), &carry);
            fraction = *pivots++ == i ? fraction : -fraction;
            exponent += isfinite(fraction) ? scale + carry : 0;
        }
        if (logarithms) {
            values[index] = (real)(fraction == fraction ? (fraction > 0) - (fraction < 0) : fraction);
            logarithms[index] = (real)(log(2 * fabs(fraction)) + (exponent - 1) * M_LN2);
        } else {
            values[index] = (real)ldexp(fraction + 0.0, (int)fmax(-4096, fmin(exponent, 4096)));
        }
    }
}

static const char *check_determinant(sg_call *call) {
    const sg_array *factors = &call->operands[2], *pivots = &call->operands[3];
    SG_REQUIRE(are_factors(factors, pivots) && call->operands[0].size == pivots->size / sg_rows_of(factors));
    return NULL;
}

// Gives the determinants from what "lu" gave, or with a second result, their signs and the logarithms of their sizes.
const sg_kernel sg_determinant_kernel = {
    .name = "determinant",
    .signature = "out real[count] dense, out real[count] dense optional, in real[...] dense, in i32[...] dense",
    .check = check_determinant,
    .run = run_determinant,
};
