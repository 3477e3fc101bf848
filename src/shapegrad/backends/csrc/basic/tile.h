// The innermost levels of a matrix product: one tile of C from start to finish, and products with a short side.
#pragma once

#include "gemm.h"

enum {
    SG_PACKED_TILE_ROWS = 8,        // A packed tile of A has this many floats for each step in depth.
    SG_FEW_ROWS = 2 * SG_TILE_ROWS, // With no more in A, B is not read often enough to repay packing.
};

// The size of equal parts, each a multiple of `unit` and at most `most`, which is one too.
SG_INLINE int64_t sg_even_part(int64_t total, int64_t most, int64_t unit) {
    return total <= most ? sg_round_up(sg_greater(total, 1), unit)
                         : sg_round_up(sg_divide_up(total, sg_divide_up(total, most)), unit);
}

// Walks over runs of memory a cache line at a time, so that tiles can fetch what comes next while they compute.
// Addresses are integers because it may overshoot.
typedef struct {
    uintptr_t line, run_end, run_bytes, stride;
    int64_t lines_left;
} sg_lookahead;

SG_INLINE sg_matrix sg_matrix_from(sg_matrix matrix, int64_t row, int64_t column) {
    matrix.data += row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

// Two tiles of four rows are faster than one of six and one of two.
SG_INLINE int sg_tile_rows(int64_t left) {
    return (int)(left <= SG_TILE_ROWS ? left : left < 2 * SG_TILE_ROWS - 2 ? (left + 1) / 2 : SG_TILE_ROWS);
}

static inline sg_lookahead sg_look_at(sg_matrix matrix, int64_t rows, int64_t columns) {
    bool by_rows = matrix.column_stride == 1;
    if (rows <= 0 || columns <= 0 || (!by_rows && matrix.row_stride != 1))
        return (sg_lookahead){0};
    uintptr_t start = (uintptr_t)matrix.data, run_bytes = (uintptr_t)(by_rows ? columns : rows) * sizeof(real);
    uintptr_t stride = (uintptr_t)(by_rows ? matrix.row_stride : matrix.column_stride) * sizeof(real);
    run_bytes += start % SG_CACHE_LINE, start -= start % SG_CACHE_LINE;
    int64_t lines = (by_rows ? rows : columns) * sg_divide_up((int64_t)run_bytes, SG_CACHE_LINE);
    return (sg_lookahead){start, start + run_bytes, run_bytes, stride, lines};
}

// C (rows, columns) = relu?((accumulate ? C : 0) + bias + A B). The rows of B are padded to whole vectors.
typedef struct {
    sg_matrix a;
    const real *b, *bias;
    real *c;
    const real *companion; // Fetched along with C, whose stride it has.
    // Where a whole tile whose B is packed leaves a packed copy of a transposed A, for the tiles beside it. It reads
    // SG_PACKED_TILE_ROWS rows.
    real *saved_a;
    int64_t b_stride, c_stride, depth;
    int rows, columns;
    bool accumulate, relu;
    sg_lookahead ahead;
} sg_tile;

void sg_multiply_tile(sg_tile *tile);

// The whole product but for its epilogue, where the rows of A and the columns of B are adjacent in memory.
void sg_multiply_by_dots(const sg_product *product);

// The same, where A has at most SG_FEW_ROWS rows and at least one column, and the rows of B are adjacent in memory.
void sg_multiply_by_streams(const sg_product *product);

// The whole product, epilogue included, where the rows of A and the columns of B are adjacent in memory, and not empty.
void sg_multiply_swapped(const sg_product *product);

// The whole product on the pool, where C is small and the depth is what there is to share. It reads `b`.
bool sg_suits_depth_split(const sg_product *product);
void sg_multiply_by_depths(const sg_call *call, const sg_product *product);
