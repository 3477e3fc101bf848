// Products with a very short side, such as a matrix times a vector. Packing would cost more than the product, so the
// vectors run along the depth, and the long side is read once, where it lies.
#include "tile.h"

enum {
    LONG_ROWS = 4,
    SHORT_ROWS = SG_REGISTERS == 32 ? 4 : 3,
    RUN = 256 * SG_LANES, // Runs are added up in doubles, which keeps a very long dot product accurate.
};

typedef double totals[SHORT_ROWS][LONG_ROWS];

SG_INLINE void add_products(sg_vec sums[SHORT_ROWS][LONG_ROWS], const real *const *few, int rows,
                            const real *const *many, int64_t p, int64_t count, int64_t ahead) {
    SG_UNROLL
    for (int j = 0; j < LONG_ROWS; j++) {
        sg_vec right = sg_load_partial(many[j] + p, count);
        if (rows > 1) // With one row, the hardware keeps up better by itself.
            __builtin_prefetch(many[j] + p + ahead);
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            sums[i][j] = sg_fma(sg_load_partial(few[i] + p, count), right, sums[i][j]);
    }
}

SG_INLINE void dots(totals result, const real *const *few, int rows, const real *const *many, int64_t depth) {
    int64_t ahead = depth > RUN ? RUN / 8 : LONG_ROWS * (many[1] - many[0]); // Further along, or the next rows.
    for (int64_t p = 0; p < depth;) {
        sg_vec sums[SHORT_ROWS][LONG_ROWS];
        SG_UNROLL
        for (int i = 0; i < rows * LONG_ROWS; i++)
            sums[i / LONG_ROWS][i % LONG_ROWS] = sg_zero();
        int64_t end = sg_lesser(p + RUN, depth);
        for (; p + SG_LANES <= end; p += SG_LANES)
            add_products(sums, few, rows, many, p, SG_LANES, ahead);
        if (p < end)
            add_products(sums, few, rows, many, p, (end - p) % SG_LANES, ahead);
        p = end;
        SG_UNROLL
        for (int i = 0; i < rows * LONG_ROWS; i++)
            result[i / LONG_ROWS][i % LONG_ROWS] += sg_sum_lanes(sums[i / LONG_ROWS][i % LONG_ROWS]);
    }
}

static void store(const sg_product *product, int64_t row, int64_t column, double total) {
    real *c = product->c + row * product->c_stride + column;
    real value = (real)total + (product->accumulate ? *c : 0) + (product->bias ? product->bias[column] : 0);
    *c = product->relu && value < 0 ? 0 : value;
}

void sg_multiply_by_dots(const sg_product *product) {
    bool wide = product->m <= product->n;
    sg_matrix b_rows = {product->b.data, product->b.column_stride, 1};
    sg_matrix short_side = wide ? product->a : b_rows, long_side = wide ? b_rows : product->a;
    int64_t short_size = sg_lesser(product->m, product->n), long_size = sg_greater(product->m, product->n);
    for (int64_t j0 = 0; j0 < long_size; j0 += LONG_ROWS) {
        const real *few[SHORT_ROWS], *many[LONG_ROWS];
        for (int j = 0; j < LONG_ROWS; j++)
            many[j] = long_side.data + sg_lesser(j0 + j, long_size - 1) * long_side.row_stride;
        for (int64_t i0 = 0; i0 < short_size; i0 += SHORT_ROWS) {
            int64_t rows = sg_lesser(SHORT_ROWS, short_size - i0);
            for (int i = 0; i < SHORT_ROWS; i++)
                few[i] = short_side.data + sg_lesser(i0 + i, short_size - 1) * short_side.row_stride;
            totals result = {0};
            if (rows == 1)
                dots(result, few, 1, many, product->k);
            else if (rows == 2)
                dots(result, few, 2, many, product->k);
            else
                dots(result, few, SHORT_ROWS, many, product->k);
            for (int64_t i = 0; i < rows; i++)
                for (int64_t j = 0; j < sg_lesser(LONG_ROWS, long_size - j0); j++)
                    store(product, wide ? i0 + i : j0 + j, wide ? j0 + j : i0 + i, result[i][j]);
        }
    }
}
