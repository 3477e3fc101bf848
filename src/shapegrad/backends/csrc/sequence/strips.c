#include "strips.h"

// C (BAND, width) = A (BAND, depth) B (depth, width), or with `accumulate` +=. `width` is whole vectors.
typedef struct {
    real *c;
    const real *a, *b;
    int64_t a_row_stride, a_column_stride;
    int64_t stride; // Of the rows of both B and C.
    int64_t depth, width;
    bool accumulate;
} band_product;

SG_INLINE void multiply_tile(band_product p, int64_t column, int vectors) {
    sg_vec tile[BAND][VECTORS];
    SG_UNROLL
    for (int i = 0; i < BAND; i++) {
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            tile[i][j] = p.accumulate ? sg_load(p.c + i * p.stride + column + j * SG_LANES) : sg_zero();
    }
    const real *a = p.a, *b = p.b + column;
    for (int64_t step = 0; step < p.depth; step++, a += p.a_column_stride, b += p.stride) {
        SG_UNROLL
        for (int i = 0; i < BAND; i++) {
            SG_UNROLL
            for (int j = 0; j < vectors; j++)
                tile[i][j] = sg_fma(sg_splat(a[i * p.a_row_stride]), sg_load(b + j * SG_LANES), tile[i][j]);
        }
    }
    SG_UNROLL
    for (int i = 0; i < BAND; i++) {
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            sg_store(p.c + i * p.stride + column + j * SG_LANES, tile[i][j]);
    }
}

SG_INLINE void multiply_band(band_product p) {
    int64_t column = 0;
    for (; column + STRIP <= p.width; column += STRIP)
        multiply_tile(p, column, VECTORS);
    for (; VECTORS > 2 && column + 2 * SG_LANES <= p.width; column += 2 * SG_LANES)
        multiply_tile(p, column, 2);
    if (column < p.width)
        multiply_tile(p, column, 1);
}

void sg_score_strip(const strip *s, real *scores, panel by_source, panel by_query, real *columns) {
    int64_t lanes = sg_round_up(s->count, SG_LANES);
    for (int64_t lane = 0; lane < lanes; lane += SG_LANES)
        for (int64_t at = 0; at < by_query.width; at += SG_LANES) {
            sg_vec block[SG_LANES];
            sg_load_transposed(block, by_query.data + lane * by_query.width + at, by_query.width);
            SG_UNROLL
            for (int i = 0; i < SG_LANES; i++)
                sg_store(columns + (at + i) * STRIP + lane, block[i]);
        }
    for (int64_t source = 0; source < s->visible; source += BAND) {
        int64_t lane = first_viewer(s, source) & -SG_LANES;
        fetch_row(s->ahead);
        multiply_band((band_product){scores + source * STRIP + lane, by_source.data + source * by_source.width,
                                     columns + lane, by_source.width, 1, STRIP, by_source.size, lanes - lane, false});
    }
}

void sg_sum_over_sources(const strip *s, panel by_query, const real *weights, panel by_source) {
    int64_t width = by_source.width;
    for (int64_t source = 0; source == 0 || source < s->visible; source += SOURCE_CHUNK)
        for (int64_t query = 0; query < s->count; query += BAND) {
            int64_t depth = sg_lesser(reach(s, query + BAND) - source, SOURCE_CHUNK);
            fetch_row(s->ahead);
            multiply_band((band_product){by_query.data + query * width, weights + source * STRIP + query,
                                         by_source.data + source * width, 1, STRIP, width, depth, width, source > 0});
        }
}

void sg_sum_over_queries(const strip *s, panel by_source, const real *weights, panel by_query) {
    int64_t width = by_query.width;
    for (int64_t source = 0; source < s->visible; source += BAND) {
        int64_t query = first_viewer(s, source);
        fetch_row(s->ahead);
        multiply_band((band_product){by_source.data + source * width, weights + source * STRIP + query,
                                     by_query.data + query * width, STRIP, 1, width, s->count - query, width, true});
    }
}

void sg_load_rows(panel to, head_matrix from, int64_t first, int64_t count, int multiple, real factor) {
    for (int64_t row = 0; row < count; row++) {
        const real *source = from.data + (first + row) * from.row_stride;
        for (int64_t at = 0; at < to.size; at += SG_LANES)
            sg_store(to.data + row * to.width + at, load_at(source, at, to.size) * factor);
    }
    for (int64_t at = count * to.width; at < ((count + multiple - 1) & -multiple) * to.width; at += SG_LANES)
        sg_store(to.data + at, sg_zero());
}

void sg_store_rows(head_matrix to, int64_t first, int64_t count, panel from, const real *factors, int factor_stride) {
    for (int64_t row = 0; row < count; row++) {
        real *destination = to.data + (first + row) * to.row_stride, factor = factors[row * factor_stride];
        for (int64_t at = 0; at < from.size; at += SG_LANES)
            store_at(destination, at, from.size, sg_load(from.data + row * from.width + at) * factor);
    }
}
