// Products with a very short side, such as a matrix times a vector. Packing would cost more than the product, so the
// vectors run along the depth, and the long side is read once, where it lies. It may have fewer bits than a real.
#pragma once

#include "tile.h"

enum {
    // Rows of the long side that are read side by side. They are taken from far apart: the hardware fetches ahead for
    // each long stream, and one core needs several to draw what memory can give. Adjacent rows get two thirds of that.
    SG_STREAMS = 4,
    SG_STREAM_AHEAD = 1024, // In bytes.
    SHORT_ROWS = SG_REGISTERS == 32 ? 4 : 3,
    DOT_RUN = 256 * SG_LANES, // Runs are added up in doubles, which keeps a very long dot product accurate.
};

// The columns of B, or the rows of A.
typedef struct {
    const void *data;
    int64_t stride;
    int item_size;
    bool is_b;
} sg_long_side;

// Returns `count` elements from `p` on, as sg_load_partial does.
typedef sg_vec (*sg_row_loader)(const void *row, int64_t p, int64_t count);

typedef struct {
    const real *few[SHORT_ROWS];
    const char *many[SG_STREAMS];
} dot_operands;

SG_INLINE void add_dot_step(sg_vec sums[][SG_STREAMS], const dot_operands *at, sg_row_loader load, int rows, int64_t p,
                            int64_t count) {
    SG_UNROLL
    for (int j = 0; j < SG_STREAMS; j++) {
        sg_vec right = load(at->many[j], p, count);
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            sums[i][j] = sg_fma(sg_load_partial(at->few[i] + p, count), right, sums[i][j]);
    }
}

SG_INLINE void add_dots(double totals[SHORT_ROWS][SG_STREAMS], const dot_operands *at, sg_row_loader load,
                        int item_size, int rows, int64_t depth) {
    int line = SG_CACHE_LINE / item_size, stride = line > 2 * SG_LANES ? line : 2 * SG_LANES;
    // With one row of reals there is little to do, and the hardware fetches best by itself.
    int lines = rows == 1 && item_size == SG_REAL_BYTES ? 0 : stride / line;
    for (int64_t p = 0; p < depth;) {
        sg_vec sums[SHORT_ROWS][SG_STREAMS];
        int sets = rows == 1 ? 2 : rows; // One row has two sets of sums that take turns, to hide an addition's latency.
        SG_UNROLL
        for (int i = 0; i < sets * SG_STREAMS; i++)
            sums[i / SG_STREAMS][i % SG_STREAMS] = sg_zero();
        int64_t end = sg_lesser(p + DOT_RUN, depth);
        for (; p + stride <= end; p += stride) {
            SG_UNROLL
            for (int each = 0; each < lines * SG_STREAMS; each++)
                __builtin_prefetch(at->many[each % SG_STREAMS] + (p + each / SG_STREAMS * line) * item_size +
                                   SG_STREAM_AHEAD);
            SG_UNROLL
            for (int step = 0; step < stride / SG_LANES; step++)
                add_dot_step(sums + (rows == 1 ? step % 2 : 0), at, load, rows, p + step * SG_LANES, SG_LANES);
        }
        for (; p < end; p += SG_LANES)
            add_dot_step(sums, at, load, rows, p, end - p);
        p = end;
        SG_UNROLL
        for (int each = 0; each < rows * SG_STREAMS; each++) {
            int i = each / SG_STREAMS, j = each % SG_STREAMS;
            totals[i][j] += sg_sum_lanes(rows == 1 ? sums[0][j] + sums[1][j] : sums[i][j]);
        }
    }
}

SG_INLINE void store_dot(const sg_product *product, int64_t row, int64_t column, double total) {
    real *c = product->c + row * product->c_stride + column;
    real value = (real)total + (product->accumulate ? *c : 0) + (product->bias ? product->bias[column] : 0);
    *c = product->relu && value < 0 ? 0 : value;
}

// The whole product but for its epilogue. `load` and the item size must be constants.
SG_INLINE void sg_dots(const sg_product *product, sg_long_side side, sg_row_loader load) {
    sg_matrix short_side = side.is_b ? product->a : (sg_matrix){product->b.data, product->b.column_stride, 1};
    int64_t short_size = side.is_b ? product->m : product->n, long_size = side.is_b ? product->n : product->m;
    int64_t apart = sg_divide_up(long_size, SG_STREAMS);
    for (int64_t first = 0; first < apart; first++) {
        dot_operands at;
        SG_UNROLL
        for (int j = 0; j < SG_STREAMS; j++)
            at.many[j] =
                (const char *)side.data + sg_lesser(first + j * apart, long_size - 1) * side.stride * side.item_size;
        for (int64_t i0 = 0; i0 < short_size; i0 += SHORT_ROWS) {
            int64_t rows = sg_lesser(SHORT_ROWS, short_size - i0);
            SG_UNROLL
            for (int i = 0; i < SHORT_ROWS; i++)
                at.few[i] = short_side.data + sg_lesser(i0 + i, short_size - 1) * short_side.row_stride;
            double totals[SHORT_ROWS][SG_STREAMS] = {0};
            if (rows == 1)
                add_dots(totals, &at, load, side.item_size, 1, product->k);
            else if (rows == 2)
                add_dots(totals, &at, load, side.item_size, 2, product->k);
            else
                add_dots(totals, &at, load, side.item_size, SHORT_ROWS, product->k);
            for (int64_t i = 0; i < rows; i++)
                for (int64_t j = 0, far = first; far < long_size; j++, far += apart)
                    store_dot(product, side.is_b ? i0 + i : far, side.is_b ? far : i0 + i, totals[i][j]);
        }
    }
}
