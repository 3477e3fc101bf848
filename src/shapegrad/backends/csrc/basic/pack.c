// Lays out the right side of a product in the order that the microkernel reads it.
#include "gemm.h"

// Rows are adjacent in memory, so each is read once from start to end.
static void pack_rows(real *packed, sg_matrix b, int64_t k, int64_t n) {
    for (int64_t p = 0; p < k; p++) {
        const real *row = b.data + p * b.row_stride;
        real *to = packed + p * SG_TILE_COLUMNS;
        int64_t j = 0;
        for (; j + SG_TILE_COLUMNS <= n; j += SG_TILE_COLUMNS, to += k * SG_TILE_COLUMNS) {
            SG_UNROLL
            for (int lane = 0; lane < SG_TILE_COLUMNS; lane += SG_LANES)
                sg_store(to + lane, sg_load(row + j + lane));
        }
        for (int lane = 0; j < n && lane < SG_TILE_COLUMNS; lane += SG_LANES)
            sg_store(to + lane, j + lane < n ? sg_load_partial(row + j + lane, n - j - lane) : sg_zero());
    }
}

static void pack_panel(real *panel, sg_matrix b, int64_t k, int64_t columns) {
    if (columns < SG_TILE_COLUMNS)
        memset(panel, 0, (size_t)k * SG_TILE_COLUMNS * sizeof(real));
    if (b.row_stride == 1)
        sg_transpose(panel, SG_TILE_COLUMNS, b.data, b.column_stride, columns, k);
    else
        for (int64_t p = 0; p < k; p++)
            for (int64_t j = 0; j < columns; j++)
                panel[p * SG_TILE_COLUMNS + j] = b.data[p * b.row_stride + j * b.column_stride];
}

void sg_pack(real *packed, sg_matrix b, int64_t k, int64_t n) {
    if (b.column_stride == 1 || n == 1) {
        pack_rows(packed, b, k, n);
        return;
    }
    for (int64_t j = 0; j < n; j += SG_TILE_COLUMNS) {
        sg_matrix columns = {b.data + j * b.column_stride, b.row_stride, b.column_stride};
        pack_panel(packed + j * k, columns, k, sg_lesser(SG_TILE_COLUMNS, n - j));
    }
}
