// Cuts a batch of matrices into pieces, one for each task.
#pragma once

#include "kernel.h"

typedef struct {
    int64_t row, column, rows, columns;
} sg_block;

// The whole, and the most that a piece holds of it. Every size is at least 1.
typedef struct {
    int64_t matrices, rows, columns;
    int64_t piece_matrices, piece_rows, piece_columns;
} sg_tiling;

// The same block of each matrix in a range.
typedef struct {
    int64_t first_matrix, end_matrix;
    sg_block block;
} sg_piece;

// Pieces of about `elements`, at most `widest` columns wide.
SG_INLINE sg_tiling sg_tile_by_size(int64_t matrices, int64_t rows, int64_t columns, int64_t widest, int64_t elements) {
    int64_t piece_columns = sg_lesser(columns, widest);
    int64_t piece_rows = sg_lesser(rows, sg_divide_up(elements, piece_columns));
    return (sg_tiling){matrices,   rows,         columns, sg_divide_up(elements, piece_rows * piece_columns),
                       piece_rows, piece_columns};
}

SG_INLINE int64_t sg_piece_count(const sg_tiling *tiling) {
    return sg_divide_up(tiling->matrices, tiling->piece_matrices) * sg_divide_up(tiling->rows, tiling->piece_rows) *
           sg_divide_up(tiling->columns, tiling->piece_columns);
}

SG_INLINE sg_piece sg_piece_at(const sg_tiling *tiling, int64_t index) {
    int64_t across = sg_divide_up(tiling->columns, tiling->piece_columns);
    int64_t down = sg_divide_up(tiling->rows, tiling->piece_rows);
    int64_t column = index % across * tiling->piece_columns, row = index / across % down * tiling->piece_rows;
    int64_t first = index / across / down * tiling->piece_matrices;
    return (sg_piece){
        first,
        sg_lesser(first + tiling->piece_matrices, tiling->matrices),
        {row, column, sg_lesser(tiling->piece_rows, tiling->rows - row),
         sg_lesser(tiling->piece_columns, tiling->columns - column)},
    };
}
