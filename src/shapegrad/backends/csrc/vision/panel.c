#include "panel.h"

enum {
    MAX_ROWS = 10,   // Each row of a tile takes an address register.
    ROUND_STEPS = 4, // One line is fetched ahead for this many steps, which memory can keep up with.
};

// The rows of the largest tile that the vector registers hold.
SG_INLINE int tile_rows(int vectors) { return vectors == SG_TILE_VECTORS ? SG_TILE_ROWS : vectors == 3 ? 8 : MAX_ROWS; }

typedef sg_vec register_tile[MAX_ROWS][SG_TILE_VECTORS];

// tile += the column a[0][offset], a[1][offset], ... times the row at `b`.
SG_INLINE void add_outer_product(register_tile tile, int rows, int vectors, const real *const *a, int64_t offset,
                                 const real *b) {
    sg_vec right[SG_TILE_VECTORS];
    SG_UNROLL
    for (int j = 0; j < vectors; j++)
        right[j] = sg_load(b + j * SG_LANES);
    SG_UNROLL
    for (int i = 0; i < rows; i++) {
        sg_vec left = sg_splat(a[i][offset]);
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            sg_accumulate(&tile[i][j], left, right[j]);
#if defined(SG_AVX2) && !defined(__clang__)
        // Left to load the next row's element any earlier, GCC takes the register for it from the sums.
        __asm__ volatile("" : : "x"(tile[i][vectors - 1]) : "memory");
#endif
    }
}

// tile += A B. Step k reads A at `offsets[k]` if they are `listed`, or else at `k * stride`.
SG_INLINE void multiply_tile(register_tile tile, int rows, int vectors, const real *const *a, bool listed,
                             const int64_t *offsets, int64_t stride, const real *b, int64_t depth,
                             sg_forecast *forecast) {
    const int64_t width = vectors * SG_LANES;
    const real *end = b + depth * width;
    int64_t offset = 0;
    if (rows >= 4) {
        sg_walk ahead = sg_next_walk(forecast, depth / ROUND_STEPS, b);
        for (const real *last = end - depth % ROUND_STEPS * width; b != last; ahead.line += ahead.step) {
            __builtin_prefetch((const void *)ahead.line, 0, 2);
            SG_UNROLL
            for (int step = 0; step < ROUND_STEPS; step++, offset += stride, b += width)
                add_outer_product(tile, rows, vectors, a, listed ? *offsets++ : offset, b);
        }
    }
    for (; b != end; offset += stride, b += width)
        add_outer_product(tile, rows, vectors, a, listed ? *offsets++ : offset, b);
}

SG_INLINE void clear(register_tile tile, int rows, int vectors) {
    SG_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        tile[i / vectors][i % vectors] = sg_zero();
}

SG_INLINE void panel_tile(const sg_panel_product *p, int64_t first, int rows, int vectors) {
    register_tile tile;
    const real *a[MAX_ROWS];
    SG_UNROLL
    for (int i = 0; i < rows; i++)
        a[i] = p->a.data + (first + i) * p->a.row_stride;
    real *c = p->c + first * vectors * SG_LANES;
    clear(tile, rows, vectors);
    if (p->resumes) {
        SG_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            tile[i / vectors][i % vectors] = sg_load(c + i * SG_LANES);
    }
    if (p->a.column_stride == 1) {
        multiply_tile(tile, rows, vectors, a, false, NULL, 1, p->b, p->depth, p->forecast);
    } else {
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            a[i] = p->a.data + first + i;
        multiply_tile(tile, rows, vectors, a, false, NULL, p->a.column_stride, p->b, p->depth, p->forecast);
    }
    if (p->accumulate) {
        SG_UNROLL
        for (int i = 0; i < rows * vectors; i++)
            tile[i / vectors][i % vectors] += sg_load(c + i * SG_LANES);
    }
    SG_UNROLL
    for (int i = 0; i < rows * vectors; i++)
        sg_store(c + i * SG_LANES, tile[i / vectors][i % vectors]);
}

SG_INLINE void panel_tiles(const sg_panel_product *p, int vectors) {
    int64_t row = 0;
    // Two tiles of 4 rows are faster than one of 6 and one of 2.
    for (; row + tile_rows(vectors) <= p->rows && row + tile_rows(vectors) + 2 != p->rows; row += tile_rows(vectors))
        panel_tile(p, row, tile_rows(vectors), vectors);
    for (; row + 4 <= p->rows; row += 4)
        panel_tile(p, row, 4, vectors);
    if (row < p->rows)
        panel_tile(p, row, 2, vectors);
}

SG_INLINE void store_gathered(const sg_gathered_product *p, register_tile tile, const int64_t *offsets, int rows,
                              int vectors, int64_t last_lanes) {
    SG_UNROLL
    for (int j = 0; j < vectors; j++) {
        const int64_t lanes = j < vectors - 1 ? SG_LANES : last_lanes, channel = p->channel + j * SG_LANES;
        real *const c = p->c + j * SG_LANES;
        sg_vec sums[MAX_ROWS];
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            sums[i] = tile[i][j];
        if (p->accumulate) {
            SG_UNROLL
            for (int i = 0; i < rows; i++)
                sums[i] += sg_load_partial(c + offsets[i], lanes);
        }
        if (p->finish)
            sg_finish_sums(p->finish, sums, rows, offsets, channel, lanes);
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            sg_store_partial(c + offsets[i], sums[i], lanes);
    }
}

SG_INLINE void fetch_outputs(const sg_gathered_product *p, const int64_t *c_rows, int rows, int vectors) {
    const real *addend = p->finish ? p->finish->addend : NULL;
    SG_UNROLL
    for (int j = 0; j < vectors * SG_LANES; j += SG_FLOATS_PER_LINE) {
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            sg_claim_line(sg_address(p->c, p->c_ahead + j + c_rows[i]));
        if (addend) {
            SG_UNROLL
            for (int i = 0; i < rows; i++)
                __builtin_prefetch((const void *)sg_address(addend, p->channel + p->c_ahead + j + c_rows[i]), 0, 2);
        }
    }
}

SG_INLINE void gathered_tile(const sg_gathered_product *p, const int64_t *a_rows, const int64_t *c_rows, int rows,
                             int vectors) {
    register_tile tile;
    const real *a[MAX_ROWS];
    SG_UNROLL
    for (int i = 0; i < rows; i++)
        a[i] = p->a + a_rows[i];
    if (p->c_ahead)
        fetch_outputs(p, c_rows, rows, vectors);
    clear(tile, rows, vectors);
    multiply_tile(tile, rows, vectors, a, true, p->a_depths, 0, p->b, p->depth, p->forecast);
    int64_t last_lanes = p->columns - (vectors - 1) * SG_LANES;
    if (last_lanes >= SG_LANES)
        store_gathered(p, tile, c_rows, rows, vectors, SG_LANES);
    else
        store_gathered(p, tile, c_rows, rows, vectors, last_lanes);
}

// Tiles of 5 and 4 rows take up what is left over where they can, since smaller ones wait for their own sums.
SG_INLINE void gathered_tiles(const sg_gathered_product *p, int vectors) {
    const int most = tile_rows(vectors);
    int64_t row = 0, left = p->rows;
    for (; left >= most + 8 || left == most || left == most + 4 || left == most + 5; row += most, left -= most)
        gathered_tile(p, p->a_rows + row, p->c_rows + row, most, vectors);
    for (; left >= 5 && left % 4; row += 5, left -= 5)
        gathered_tile(p, p->a_rows + row, p->c_rows + row, 5, vectors);
    for (; left >= 4; row += 4, left -= 4)
        gathered_tile(p, p->a_rows + row, p->c_rows + row, 4, vectors);
    for (; left > 0; row++, left--)
        gathered_tile(p, p->a_rows + row, p->c_rows + row, 1, vectors);
}

// Calls `tiles` with the number of vectors as a constant.
#define WITH_VECTORS(count, tiles, product)        \
    if ((count) == 1)                              \
        tiles(product, 1);                         \
    else if ((count) == 2 || SG_TILE_VECTORS == 2) \
        tiles(product, 2);                         \
    else if ((count) == 3)                         \
        tiles(product, SG_TILE_VECTORS - 1);       \
    else                                           \
        tiles(product, SG_TILE_VECTORS)

void sg_multiply_panel(const sg_panel_product *product) {
    WITH_VECTORS(product->width / SG_LANES, panel_tiles, product);
}

void sg_multiply_gathered(const sg_gathered_product *product) {
    WITH_VECTORS(sg_divide_up(product->columns, SG_LANES), gathered_tiles, product);
}

void sg_list_offsets(int64_t *offsets, const sg_array *array, int first_axis, int64_t first, int64_t count) {
    const int64_t *shape = array->shape + first_axis, *strides = array->strides + first_axis;
    for (sg_place at = sg_place_at(first, shape[1], shape[2]); count > 0; sg_advance(&at, shape[1], shape[2])) {
        int64_t run = sg_lesser(count, shape[2] - at.column), step = strides[2];
        int64_t offset = at.sample * strides[0] + at.row * strides[1] + at.column * step;
        for (int64_t i = 0; i < run; i++, offset += step)
            offsets[i] = offset;
        offsets += run, count -= run, at.column += run - 1;
    }
}
