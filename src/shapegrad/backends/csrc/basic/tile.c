// One copy of the microkernel for each size of tile, and four more for the layouts that large products have.
#include "tile.h"

enum {
    ROUND_STEPS = 4, // Memory can keep up with one line for as many.
    ROW_LINES = (SG_TILE_COLUMNS + SG_FLOATS_PER_LINE - 1) / SG_FLOATS_PER_LINE,
};

typedef sg_vec registers[SG_TILE_ROWS][SG_TILE_VECTORS];

SG_INLINE void start(registers sums, int rows, int vectors) {
    SG_UNROLL
    for (int i = 0; i < rows; i++) {
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            sums[i][j] = sg_zero();
    }
}

// `last` is the number of columns in the last vector. The bias comes after the whole sum, as a separate op's would.
SG_INLINE void finish(registers sums, const sg_tile *tile, int rows, int vectors, int last) {
    real *c = tile->c;
    int64_t stride = tile->c_stride;
#define EACH_VECTOR(statement)                                                     \
    SG_UNROLL for (int i = 0; i < rows; i++) {                                     \
        SG_UNROLL for (int j = 0; j < vectors; j++) {                              \
            int count __attribute__((unused)) = j < vectors - 1 ? SG_LANES : last; \
            statement;                                                             \
        }                                                                          \
    }
    if (tile->accumulate)
        EACH_VECTOR(sums[i][j] += sg_load_partial(c + i * stride + j * SG_LANES, count))
    if (tile->bias)
        EACH_VECTOR(sums[i][j] += sg_load_partial(tile->bias + j * SG_LANES, count))
    if (tile->relu)
        EACH_VECTOR(sums[i][j] = sg_max(sg_zero(), sums[i][j]))
    EACH_VECTOR(sg_store_partial(c + i * stride + j * SG_LANES, sums[i][j], count))
#undef EACH_VECTOR
}

SG_INLINE void multiply_any(const sg_tile *tile, int rows, int vectors) {
    registers sums;
    start(sums, rows, vectors);
    sg_tile_accumulate(sums, rows, vectors, tile->depth, tile->a, tile->b, tile->b_stride);
    int last = tile->columns - (vectors - 1) * SG_LANES;
    if (last >= SG_LANES)
        finish(sums, tile, rows, vectors, SG_LANES);
    else
        finish(sums, tile, rows, vectors, last);
}

// Where a whole tile has got to.
typedef struct {
    sg_matrix a;
    const real *b;
    int64_t b_stride;
    real *saved_a;
} cursor;

SG_INLINE void take_step(registers sums, cursor *at, bool saves_a) {
    sg_tile_accumulate(sums, SG_TILE_ROWS, SG_TILE_VECTORS, 1, at->a, at->b, 0);
    if (saves_a) {
        memcpy(at->saved_a, at->a.data, SG_PACKED_TILE_ROWS * sizeof(real));
        at->saved_a += SG_PACKED_TILE_ROWS;
    }
    at->a.data += at->a.column_stride, at->b += at->b_stride;
}

SG_INLINE void take_round(registers sums, cursor *at, bool saves_a, sg_lookahead *ahead) {
    __builtin_prefetch((const void *)ahead->line, 0, 2);
    if ((ahead->line += SG_CACHE_LINE) >= ahead->run_end)
        ahead->run_end += ahead->stride, ahead->line = ahead->run_end - ahead->run_bytes;
    SG_UNROLL
    for (int step = 0; step < ROUND_STEPS; step++)
        take_step(sums, at, saves_a);
}

// Each round fetches one line ahead, and the first rounds also one of C: all at once, they would stall it.
SG_INLINE void multiply_whole(sg_tile *tile, sg_matrix a, int64_t b_stride, bool saves_a) {
    registers sums;
    start(sums, SG_TILE_ROWS, SG_TILE_VECTORS);
    cursor at = {a, tile->b, b_stride, tile->saved_a};
    int64_t rounds = tile->depth / ROUND_STEPS, round = 0;
    sg_lookahead ahead = tile->ahead;
    if (ahead.lines_left <= 0) // Then it stays on a line that is in cache already.
        ahead = (sg_lookahead){.line = (uintptr_t)tile, .run_end = (uintptr_t)tile};
    for (; round < sg_lesser(rounds, SG_TILE_ROWS * ROW_LINES); round++) {
        int64_t offset = round / ROW_LINES * tile->c_stride + round % ROW_LINES * SG_FLOATS_PER_LINE;
        __builtin_prefetch(tile->c + offset, 0, 2);
        __builtin_prefetch(tile->companion + offset, 0, 2);
        take_round(sums, &at, saves_a, &ahead);
    }
    for (; round < rounds; round++)
        take_round(sums, &at, saves_a, &ahead);
    for (int64_t left = tile->depth & (ROUND_STEPS - 1); left > 0; left--)
        take_step(sums, &at, saves_a);
    ahead.lines_left -= rounds;
    tile->ahead = ahead;
    finish(sums, tile, SG_TILE_ROWS, SG_TILE_VECTORS, SG_LANES);
}

// Constant strides leave more registers and issue slots.
#define WHOLE(name, a_row_stride, a_column_stride, b_stride, saves_a)                                      \
    __attribute__((noinline)) static void name(sg_tile *tile) {                                            \
        multiply_whole(tile, (sg_matrix){tile->a.data, a_row_stride, a_column_stride}, b_stride, saves_a); \
    }
WHOLE(multiply_adjacent, tile->a.row_stride, 1, SG_TILE_COLUMNS, false)
WHOLE(multiply_packed, 1, SG_PACKED_TILE_ROWS, SG_TILE_COLUMNS, false)
WHOLE(multiply_saving_a, 1, tile->a.column_stride, SG_TILE_COLUMNS, true)
WHOLE(multiply_strided, tile->a.row_stride, tile->a.column_stride, tile->b_stride, false)

SG_INLINE void multiply_rows(const sg_tile *tile, int rows) {
    if (tile->columns <= SG_LANES)
        multiply_any(tile, rows, 1);
    else if (tile->columns > (SG_TILE_VECTORS - 1) * SG_LANES)
        multiply_any(tile, rows, SG_TILE_VECTORS);
#if SG_REGISTERS == 32
    else if (tile->columns <= 2 * SG_LANES)
        multiply_any(tile, rows, 2);
    else
        multiply_any(tile, rows, 3);
#endif
}

#define FOR_ROWS(rows) \
    static void multiply_##rows##_rows(const sg_tile *tile) { multiply_rows(tile, rows); }
FOR_ROWS(1)
FOR_ROWS(2)
FOR_ROWS(3)
FOR_ROWS(4)
FOR_ROWS(5)
FOR_ROWS(6)

void sg_multiply_tile(sg_tile *tile) {
    static void (*const by_rows[SG_TILE_ROWS])(const sg_tile *) = {
        multiply_1_rows, multiply_2_rows, multiply_3_rows, multiply_4_rows, multiply_5_rows, multiply_6_rows,
    };
    bool packed_b = tile->b_stride == SG_TILE_COLUMNS;
    if (tile->rows < SG_TILE_ROWS || tile->columns < SG_TILE_COLUMNS)
        by_rows[tile->rows - 1](tile);
    else if (tile->saved_a)
        multiply_saving_a(tile);
    else if (packed_b && tile->a.column_stride == 1)
        multiply_adjacent(tile);
    else if (packed_b && tile->a.row_stride == 1 && tile->a.column_stride == SG_PACKED_TILE_ROWS)
        multiply_packed(tile);
    else
        multiply_strided(tile);
}
