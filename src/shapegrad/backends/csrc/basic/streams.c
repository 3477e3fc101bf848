// Products of a few rows with a wide B whose rows are adjacent, such as a vector times a matrix. Memory is the limit,
// so B is read once, where it lies, while the sums wait in L1.
#include "tile.h"

enum {
    STREAMS = SG_REGISTERS / 4, // Rows of B in registers at once,
    VECTORS = 2,                // and vectors of each.
    STRIP = VECTORS * SG_LANES,
    SUM_FLOATS = 24 * 1024 / SG_REAL_BYTES,
    RUN = 512, // After as many rows the sums go to C, which keeps long ones accurate.
};

typedef sg_vec strip_sums[VECTORS];
typedef real factors[STREAMS];

SG_INLINE void add_strip(strip_sums *sums, const factors *a, int64_t rows, const real *const *b, int64_t column,
                         int64_t count, int64_t ahead) {
    sg_vec right[STREAMS][VECTORS];
    SG_UNROLL
    for (int p = 0; p < STREAMS; p++) {
        SG_UNROLL
        for (int j = 0; j < VECTORS; j++) {
            const real *from = b[p] + column + j * SG_LANES;
            right[p][j] = sg_load_partial(from, count - j * SG_LANES);
            if (rows > 1 && j * SG_LANES % SG_FLOATS_PER_LINE == 0) // With one row, the hardware keeps up by itself.
                __builtin_prefetch(from + ahead, 0, 2);
        }
    }
    for (int64_t i = 0; i < rows; i++) {
        strip_sums sum = {sums[i][0], sums[i][1]};
        SG_UNROLL
        for (int p = 0; p < STREAMS; p++) {
            SG_UNROLL
            for (int j = 0; j < VECTORS; j++)
                sum[j] = sg_fma(sg_splat(a[i][p]), right[p][j], sum[j]);
        }
        sums[i][0] = sum[0], sums[i][1] = sum[1];
    }
}

// Adds STREAMS rows of B from `start`, far `apart` for the reason in dots.h. Zeros stand in for those from `end` on.
static void add_rows(const sg_product *product, strip_sums *sums, int64_t start, int64_t apart, int64_t end) {
    static const real zeros[SUM_FLOATS];
    factors a[SG_FEW_ROWS];
    const real *b[STREAMS];
    for (int64_t p = 0, step = start; p < STREAMS; p++, step += apart) {
        b[p] = step < end ? product->b.data + step * product->b.row_stride : zeros;
        for (int64_t i = 0; i < product->m; i++)
            a[i][p] = step < end ? product->a.data[i * product->a.row_stride + step * product->a.column_stride] : 0;
    }
    int64_t rows = product->m, columns = product->n, ahead = product->b.row_stride, j = 0;
    for (; rows == 1 && j + STRIP <= columns; j += STRIP, sums++)
        add_strip(sums, (const factors *)a, 1, b, j, STRIP, ahead);
    for (; j + STRIP <= columns; j += STRIP, sums += rows)
        add_strip(sums, (const factors *)a, rows, b, j, STRIP, ahead);
    if (j < columns)
        add_strip(sums, (const factors *)a, rows, b, j, columns - j, ahead);
}

static void store(const sg_product *product, strip_sums *sums, bool first, bool last) {
    for (int64_t i = 0; i < product->m; i++) {
        for (int64_t j = 0, left = product->n; left > 0; j += SG_LANES, left -= SG_LANES) {
            real *c = product->c + i * product->c_stride + j;
            sg_vec sum = sums[j / STRIP * product->m + i][j / SG_LANES % VECTORS];
            if (product->accumulate || !first)
                sum += sg_load_partial(c, left);
            if (product->bias && last)
                sum += sg_load_partial(product->bias + j, left);
            sg_store_partial(c, product->relu && last ? sg_max(sg_zero(), sum) : sum, left);
        }
    }
}

void sg_multiply_by_streams(const sg_product *product) {
    strip_sums *sums = (strip_sums *)sg_thread_buffer();
    int64_t width = sg_even_part(product->n, SUM_FLOATS / product->m / STRIP * STRIP, STRIP);
    for (int64_t j = 0; j < product->n; j += width) {
        sg_product part = sg_part_of_product(product, (sg_block){0, j, product->m, sg_lesser(width, product->n - j)});
        for (int64_t start = 0; start < part.k; start += RUN) {
            int64_t end = sg_lesser(start + RUN, part.k), apart = sg_divide_up(end - start, STREAMS);
            memset(sums, 0, (size_t)(part.m * width) * sizeof(real));
            for (int64_t p = start; p < start + apart; p++)
                add_rows(&part, sums, p, apart, end);
            store(&part, sums, start == 0, end == part.k);
        }
    }
}
