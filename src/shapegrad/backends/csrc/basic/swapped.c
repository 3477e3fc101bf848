// A linear layer on a modest batch, as its transpose C' = B' A'. The weights B' are then the left side, which tiles
// read once, where it lies, and only the batch is packed. So large weights need no packed copy.
#include "tile.h"

enum {
    GROUP_COLUMNS = 8 * SG_TILE_ROWS, // Of C, at a time: whole tiles, whole vectors and whole cache lines.
    MAX_DEPTH = 3072 / SG_REAL_BYTES,
    BLOCK_FLOATS = 192 * 1024 / SG_REAL_BYTES, // Of A, which stay in L2.
    MAX_ROWS = 256,
};

_Static_assert(BLOCK_FLOATS + GROUP_COLUMNS * MAX_ROWS <= SG_PACKING_FLOATS,
               "the thread's buffer holds A and the sums");

// Some rows of A, from column `start` on, packed as a right side.
typedef struct {
    int64_t row, rows, start, depth;
    real *panels;
    real *sums; // (GROUP_COLUMNS, stride)
    int64_t stride;
} a_block;

// Fetches one tile's share of a block of C, and of its companion.
static void fetch_share(const sg_product *p, sg_block block, int64_t share, int64_t shares) {
    for (int64_t row = share; row < block.rows; row += shares) {
        int64_t offset = (block.row + row) * p->c_stride + block.column;
        for (int64_t j = 0; j < block.columns; j += SG_FLOATS_PER_LINE) {
            __builtin_prefetch(p->c + offset + j, 0, 2);
            if (p->companion)
                __builtin_prefetch(p->companion + offset + j, 0, 2);
        }
    }
}

static void multiply_group(const sg_product *p, const a_block *a, sg_block block) {
    const sg_matrix weights = {p->b.data + a->start, p->b.column_stride, 1};
    const int64_t lanes = sg_round_up(a->rows, SG_LANES);
    const int64_t tiles = sg_divide_up(block.columns, SG_TILE_ROWS) * sg_divide_up(lanes, SG_TILE_COLUMNS);
    sg_tile tile = {.b_stride = SG_TILE_COLUMNS, .c_stride = a->stride, .depth = a->depth};
    for (int64_t j = 0, done = 0; j < block.columns; j += tile.rows) {
        int64_t later = sg_lesser(block.column + j + SG_TILE_ROWS, p->n - 1);
        tile.rows = sg_tile_rows(block.columns - j);
        tile.a = sg_matrix_from(weights, block.column + j, 0);
        tile.ahead = sg_look_at(sg_matrix_from(weights, later, 0), sg_lesser(SG_TILE_ROWS, p->n - later), a->depth);
        for (int64_t lane = 0; lane < lanes; lane += SG_TILE_COLUMNS) {
            tile.columns = (int)sg_lesser(SG_TILE_COLUMNS, lanes - lane);
            tile.b = a->panels + lane * a->depth;
            tile.companion = tile.c = a->sums + j * a->stride + lane;
            fetch_share(p, block, done++, tiles);
            sg_multiply_tile(&tile);
        }
    }
}

// Moves a square of sums to C, where `rows` and `columns` of it are.
SG_INLINE void store_square(const sg_product *p, const a_block *a, const real *sums, int64_t row, int64_t column,
                            int64_t rows, int64_t columns) {
    const bool last = a->start + a->depth == p->k, accumulate = p->accumulate || a->start > 0;
    const bool has_bias = last && p->bias, relu = last && p->relu;
    const sg_vec bias = has_bias ? sg_load_partial(p->bias + column, columns) : sg_zero();
    const int64_t stride = p->c_stride;
    real *c = p->c + row * stride + column;
    sg_vec square[SG_LANES];
    sg_load_transposed(square, sums, a->stride);
    SG_UNROLL
    for (int i = 0; i < SG_LANES; i++) {
        if (i >= rows)
            break;
        sg_vec sum = accumulate ? square[i] + sg_load_partial(c + i * stride, columns) : square[i];
        sum = has_bias ? sum + bias : sum;
        sg_store_partial(c + i * stride, relu ? sg_max(sg_zero(), sum) : sum, columns);
    }
}

static void store_group(const sg_product *p, const a_block *a, sg_block block) {
    for (int64_t i = 0; i < block.rows; i += SG_LANES)
        for (int64_t j = 0; j < block.columns; j += SG_LANES) {
            const real *sums = a->sums + j * a->stride + i;
            if (block.rows - i >= SG_LANES && block.columns - j >= SG_LANES)
                store_square(p, a, sums, block.row + i, block.column + j, SG_LANES, SG_LANES);
            else
                store_square(p, a, sums, block.row + i, block.column + j, block.rows - i, block.columns - j);
        }
}

static void multiply_block(const sg_product *p, const a_block *a) {
    sg_pack(a->panels, (sg_matrix){sg_matrix_from(p->a, a->row, a->start).data, 1, p->a.row_stride}, a->depth, a->rows);
    for (int64_t column = 0; column < p->n; column += GROUP_COLUMNS) {
        sg_block block = {a->row, column, a->rows, sg_lesser(GROUP_COLUMNS, p->n - column)};
        multiply_group(p, a, block);
        store_group(p, a, block);
        block.row += p->origin_row, block.column += p->origin_column;
        if (p->epilogue && a->start + a->depth == p->k)
            p->epilogue(p->context, block);
    }
}

void sg_multiply_swapped(const sg_product *p) {
    const int64_t depth = sg_even_part(p->k, MAX_DEPTH, 16);
    const int64_t most_rows = sg_lesser(MAX_ROWS, BLOCK_FLOATS / depth / SG_TILE_COLUMNS * SG_TILE_COLUMNS);
    a_block a = {.panels = sg_thread_buffer(), .stride = sg_even_part(p->m, most_rows, SG_TILE_COLUMNS)};
    a.sums = a.panels + BLOCK_FLOATS;
    for (; a.row < p->m; a.row += a.rows)
        for (a.start = 0; a.start < p->k; a.start += a.depth) {
            a.rows = sg_lesser(a.stride, p->m - a.row), a.depth = sg_lesser(depth, p->k - a.start);
            multiply_block(p, &a);
        }
}
