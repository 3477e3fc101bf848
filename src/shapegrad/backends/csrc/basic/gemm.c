#include "gemm.h"

enum { DEPTH = 256, WIDTH = 256 };

void sg_gemm(const sg_product *p) {
    float *buffer = sg_runtime->packing_buffer();
    for (int64_t j0 = 0; j0 < p->n; j0 += WIDTH) {
        int64_t width = sg_lesser(WIDTH, p->n - j0);
        for (int64_t k0 = 0; k0 == 0 || k0 < p->k; k0 += DEPTH) {
            int64_t depth = sg_lesser(DEPTH, p->k - k0);
            if (!p->packed_b)
                sg_pack(buffer,
                        (sg_matrix){p->b.data + k0 * p->b.row_stride + j0 * p->b.column_stride, p->b.row_stride,
                                    p->b.column_stride},
                        depth, width);
            for (int64_t i = 0, rows; i < p->m; i += rows) {
                rows = p->m - i >= SG_TILE_ROWS ? SG_TILE_ROWS : 1;
                sg_matrix a = {p->a.data + i * p->a.row_stride + k0 * p->a.column_stride, p->a.row_stride,
                               p->a.column_stride};
                for (int64_t j = j0; j < j0 + width; j += SG_TILE_COLUMNS) {
                    const float *b =
                        p->packed_b ? p->packed_b + j * p->k + k0 * SG_TILE_COLUMNS : buffer + (j - j0) * depth;
                    sg_vec tile[SG_TILE_ROWS][SG_TILE_VECTORS] = {0};
                    if (rows == 1)
                        sg_tile_accumulate(tile, 1, SG_TILE_VECTORS, depth, a, b, SG_TILE_COLUMNS);
                    else
                        sg_tile_accumulate(tile, SG_TILE_ROWS, SG_TILE_VECTORS, depth, a, b, SG_TILE_COLUMNS);
                    SG_UNROLL
                    for (int r = 0; r < SG_TILE_ROWS; r++) {
                        SG_UNROLL
                        for (int v = 0; v < SG_TILE_VECTORS; v++) {
                            int64_t column = j + v * SG_LANES, left = p->n - column;
                            if (r >= rows || left <= 0)
                                continue;
                            float *c = p->c + (i + r) * p->c_stride + column;
                            sg_vec x = tile[r][v];
                            if (k0 || p->accumulate)
                                x += sg_load_partial(c, left);
                            if (!k0 && p->bias)
                                x += sg_load_partial(p->bias + column, left);
                            sg_store_partial(c, p->relu && k0 + depth == p->k ? sg_max(sg_zero(), x) : x, left);
                        }
                    }
                }
            }
        }
    }
    if (p->epilogue && p->m && p->n)
        p->epilogue(p->context, (sg_block){0, 0, p->m, p->n});
}

void sg_gemm_parallel(const sg_call *call, const sg_product *product) {
    (void)call;
    sg_gemm(product);
}
