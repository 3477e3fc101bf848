// One copy of the microkernel for each size of tile, and two more for the layouts that large products have.
#include "tile.h"

enum { UNROLLED_STEPS = 4 }; // And one line is fetched ahead for as many, which memory can keep up with.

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
    float *c = tile->c;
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

// A whole tile with B packed. Constant strides leave registers and issue slots for fetching ahead.
SG_INLINE void multiply_whole(sg_tile *tile, sg_matrix a) {
    registers sums;
    start(sums, SG_TILE_ROWS, SG_TILE_VECTORS);
    SG_UNROLL
    for (int i = 0; i < SG_TILE_ROWS; i++) {
        SG_UNROLL
        for (int j = 0; j < SG_TILE_COLUMNS; j += SG_CACHE_LINE / sizeof(float))
            __builtin_prefetch(tile->c + i * tile->c_stride + j, 0, 2);
    }
    const float *b = tile->b;
    sg_lookahead *ahead = &tile->ahead;
    int64_t rounds = tile->depth / UNROLLED_STEPS;
    if (ahead->lines_left <= 0)
        *ahead = (sg_lookahead){.line = (uintptr_t)b};
    ahead->lines_left -= rounds;
    uintptr_t line = ahead->line, run_end = ahead->run_end;
    for (; rounds > 0; rounds--) {
        __builtin_prefetch((const void *)line, 0, 2);
        if ((line += SG_CACHE_LINE) >= run_end)
            run_end += ahead->stride, line = run_end - ahead->run_bytes;
        SG_UNROLL
        for (int step = 0; step < UNROLLED_STEPS; step++, a.data += a.column_stride, b += SG_TILE_COLUMNS)
            sg_tile_accumulate(sums, SG_TILE_ROWS, SG_TILE_VECTORS, 1, a, b, 0);
    }
    ahead->line = line, ahead->run_end = run_end;
    sg_tile_accumulate(sums, SG_TILE_ROWS, SG_TILE_VECTORS, tile->depth % UNROLLED_STEPS, a, b, SG_TILE_COLUMNS);
    finish(sums, tile, SG_TILE_ROWS, SG_TILE_VECTORS, SG_LANES);
}

__attribute__((noinline)) static void multiply_adjacent(sg_tile *tile) {
    multiply_whole(tile, (sg_matrix){tile->a.data, tile->a.row_stride, 1});
}

__attribute__((noinline)) static void multiply_packed(sg_tile *tile) {
    multiply_whole(tile, (sg_matrix){tile->a.data, 1, SG_PACKED_TILE_ROWS});
}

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
    bool whole = tile->rows == SG_TILE_ROWS && tile->columns == SG_TILE_COLUMNS && tile->b_stride == SG_TILE_COLUMNS;
    if (whole && tile->a.column_stride == 1)
        multiply_adjacent(tile);
    else if (whole && tile->a.row_stride == 1 && tile->a.column_stride == SG_PACKED_TILE_ROWS)
        multiply_packed(tile);
    else
        by_rows[tile->rows - 1](tile);
}
