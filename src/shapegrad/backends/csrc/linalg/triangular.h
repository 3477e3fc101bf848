// What the factorisations are made of. Each halves its matrix until it is small, so nearly all of its work is products.
//
// Elimination subtracts products, and the GEMM adds them. So what is still to be eliminated is held negated, and a
// solve negates its result. Lowerings negate the input, in the copy that they must make anyway.
#pragma once

#include "gemm.h"

// A part of a matrix that is being written. Its columns are adjacent.
typedef struct {
    real *data;
    int64_t stride;
} sg_window;

typedef struct {
    sg_matrix matrix; // Only the triangle is read, and without its diagonal if that is `unit`.
    bool upper, unit;
} sg_triangle;

SG_INLINE real *sg_at(sg_window w, int64_t row, int64_t column) { return w.data + row * w.stride + column; }
SG_INLINE sg_window sg_corner(sg_window w, int64_t row, int64_t column) {
    return (sg_window){sg_at(w, row, column), w.stride};
}
SG_INLINE sg_matrix sg_reading(sg_window w, int64_t row, int64_t column) {
    return (sg_matrix){sg_at(w, row, column), w.stride, 1};
}

SG_INLINE sg_matrix sg_starting_at(sg_matrix m, int64_t row, int64_t column) {
    return (sg_matrix){m.data + row * m.row_stride + column * m.column_stride, m.row_stride, m.column_stride};
}
SG_INLINE real sg_entry(sg_matrix m, int64_t row, int64_t column) { return *sg_starting_at(m, row, column).data; }

// Matrix `index` of an operand (..., rows, columns), which for a window must be dense.
SG_INLINE sg_matrix sg_matrix_in(const sg_array *stack, int64_t index) {
    int axes = stack->rank - 2;
    return (sg_matrix){(const real *)stack->data + sg_offset(stack, axes, index), stack->strides[axes],
                       stack->strides[axes + 1]};
}
SG_INLINE sg_window sg_window_in(const sg_array *stack, int64_t index) {
    const int64_t *shape = stack->shape + stack->rank - 2;
    return (sg_window){(real *)stack->data + index * shape[0] * shape[1], shape[1]};
}
SG_INLINE int64_t sg_rows_of(const sg_array *stack) { return stack->shape[stack->rank - 2]; }
SG_INLINE int64_t sg_columns_of(const sg_array *stack) { return stack->shape[stack->rank - 1]; }

// About half of `n`, which is over 8, in whole tiles of the GEMM where it can be.
SG_INLINE int64_t sg_first_half(int64_t n) { return sg_round_up(n / 2, n > 96 ? 24 : 8); }

// C (m, n) += A (m, k) B (k, n).
void sg_add_product(const sg_call *call, sg_window c, sg_matrix a, sg_matrix b, int64_t m, int64_t n, int64_t k);

// X (n, columns) becomes -T^-1 X.
void sg_solve_negated(const sg_call *call, sg_triangle t, sg_window x, int64_t n, int64_t columns);

// Calls `function` for each matrix of the first operand. Threads share the batch, or else the work on each matrix.
void sg_for_each_matrix(const sg_call *call, void (*function)(const sg_call *call, int64_t index));

// Whether `squares` holds a square matrix for each of the matrices of `stack`, with as many rows. Neither is empty.
bool sg_is_system(const sg_array *squares, const sg_array *stack);
