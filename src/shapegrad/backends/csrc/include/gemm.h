// Matrix products for use inside kernels, at three levels: a whole product, a packed right side, and a tile.
#pragma once

#include "simd.h"
#include "tiling.h"

// The tile of C that lives in registers, leaving room for one row of B and one element of A.
enum {
    SG_TILE_ROWS = 6,
    SG_TILE_VECTORS = SG_REGISTERS / 8,
    SG_TILE_COLUMNS = SG_TILE_VECTORS * SG_LANES,
};

// Element (i, j) is data[i * row_stride + j * column_stride]. Swap the strides to transpose.
typedef struct {
    const real *data;
    int64_t row_stride, column_stride;
} sg_matrix;

// C (m, n) = relu?((accumulate ? C : 0) + bias + A (m, k) B (k, n)). Fields left out are off. Any size may be 0.
typedef struct {
    int64_t m, n, k;
    sg_matrix a, b;
    const real *packed_b; // From sg_pack. It replaces `b`; or, beside `b`, saves time and changes no bit.
    real *c;              // Its columns are adjacent.
    int64_t c_stride;
    const real *bias; // (n,), dense.
    bool accumulate, relu;
    void (*epilogue)(const void *context, sg_block block); // Called once for each part of C, still in cache.
    const void *context;
    const real *companion;   // A matrix laid out like C that the epilogue will touch, which is fetched meanwhile.
    const uintptr_t *others; // How many bytes after C lie more such matrices.
    int other_count;
    int64_t origin_row, origin_column; // Added to the position of each such part.
} sg_product;

// On the calling thread, so fit for use inside a task. Packs only what is worth packing, and needs no scratch.
void sg_gemm(const sg_product *product);

// The same on the pool.
void sg_gemm_parallel(const sg_call *call, const sg_product *product);

// For a kernel that runs `count` products on the pool: how to cut them up, their work, and one piece as a product.
sg_tiling sg_tile_products(int64_t count, int64_t m, int64_t n, int64_t k);
int64_t sg_product_work(int64_t count, int64_t m, int64_t n, int64_t k);
sg_product sg_part_of_product(const sg_product *product, sg_block block);

// Packs B (k, n) once for many products, as panels of SG_TILE_COLUMNS columns padded with zeros:
// element (p, j) goes to packed[(j / SG_TILE_COLUMNS * k + p) * SG_TILE_COLUMNS + j % SG_TILE_COLUMNS].
// A lowering can size a temporary for it on every instruction set by rounding n up to 64.
void sg_pack(real *packed, sg_matrix b, int64_t k, int64_t n);
SG_INLINE int64_t sg_packed_floats(int64_t k, int64_t n) { return k * sg_round_up(n, SG_TILE_COLUMNS); }

// *sum += a b. Left to choose among x86's three forms of it, GCC moves a tile's registers about, and spills some.
SG_INLINE void sg_accumulate(sg_vec *sum, sg_vec a, sg_vec b) {
#if (defined(SG_AVX512) || defined(SG_AVX2)) && !defined(__clang__)
    sg_vec value = *sum;
    __asm__(SG_PICK("vfmadd231ps", "vfmadd231pd") " %2, %1, %0" : "+v"(value) : "v"(a), "v"(b));
    *sum = value;
#else
    *sum = sg_fma(a, b, *sum);
#endif
}

// The microkernel: tile (rows, vectors) += A (rows, depth) B (depth, vectors), where a row of B is whole vectors.
// `rows` and `vectors` must be constants, so that the tile stays in registers.
SG_INLINE void sg_tile_accumulate(sg_vec tile[SG_TILE_ROWS][SG_TILE_VECTORS], int rows, int vectors, int64_t depth,
                                  sg_matrix a, const real *b, int64_t b_stride) {
    for (const real *column = a.data; depth > 0; depth--, column += a.column_stride, b += b_stride) {
        sg_vec right[SG_TILE_VECTORS];
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            right[j] = sg_load(b + j * SG_LANES);
        SG_UNROLL
        for (int i = 0; i < rows; i++) {
            sg_vec left = sg_splat(column[i * a.row_stride]);
            SG_UNROLL
            for (int j = 0; j < vectors; j++)
                sg_accumulate(&tile[i][j], left, right[j]);
        }
    }
}
