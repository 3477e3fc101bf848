// The kernel "narrow_matmul": c = a weights^T scales + bias, for weights of float16, bfloat16 or int8. It takes
// the operands of several products in turn, and gives each thread its piece of them all at once.
//
// A few rows of A are bound by memory, and meet the weights where they lie. For more, a block of weights is widened
// in cache and goes to the float32 product.
#include "narrow_matmul.h"
#include "dtypes.h"
#include "narrow.h"

enum { C, A, WEIGHTS, SCALES, BIAS, OPERANDS };
enum { MOST_PRODUCTS = 4 };

enum {
    BLOCK_FLOATS = 32 * 1024,
    DEEPEST_BLOCK = 512,
    THIN_BLOCK = 16, // The depth that leaves a block in L1 and its runs long, where few rows meet adjacent columns.
    // Smaller weights stay in cache, where rounding A to integers would cost accuracy and gain little.
    LEAST_FOR_INTEGERS = 64 * 1024,
    MOST_INTEGER_ROWS = 24, // More repay widening and packing.
};

typedef struct {
    sg_product product;
    sg_narrow_weights weights;
    sg_tiling tiling;
    bool by_integers;
} narrow_plan;

SG_INLINE sg_vec load_int8(const int8_t *from) {
#if defined(SG_AVX512)
    return sg_to_float((sg_ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from)));
#elif defined(SG_AVX2)
    return sg_to_float((sg_ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)from)));
#else
    return sg_to_float((sg_ivec){from[0], from[1], from[2], from[3]});
#endif
}

static void widen_int8(float *to, const int8_t *from, float scale, int64_t count) {
    int64_t i = 0;
    for (; i + SG_LANES <= count; i += SG_LANES)
        sg_store(to + i, load_int8(from + i) * scale);
    for (; i < count; i++)
        to[i] = from[i] * scale;
}

// Widens a block of B in the layout that it has. int8 is adjacent along the depth.
static sg_matrix widen(float *to, sg_narrow_weights w, int64_t start, int64_t depth, int64_t columns) {
    bool along_depth = w.depth_stride == 1;
    int64_t runs = along_depth ? columns : depth, length = along_depth ? depth : columns;
    for (int64_t run = 0; run < runs; run++) {
        int64_t offset = start * w.depth_stride + run * (along_depth ? w.column_stride : w.depth_stride);
        if (w.dtype == SG_INT8)
            widen_int8(to + run * length, (const int8_t *)w.data + offset, w.scales[run], length);
        else
            sg_read_floats(to + run * length, (const sg_narrow *)w.data + offset, 1, w.dtype, length);
    }
    return along_depth ? (sg_matrix){to, 1, length} : (sg_matrix){to, length, 1};
}

static sg_narrow_weights from_column(sg_narrow_weights w, int64_t column) {
    w.data = (const char *)w.data + column * w.column_stride * sg_item_size(w.dtype);
    w.scales = w.scales ? w.scales + column : NULL;
    return w;
}

static void multiply_by_blocks(const sg_product *p, sg_narrow_weights w, float *block) {
    int64_t deepest = w.depth_stride == 1 ? DEEPEST_BLOCK : p->m <= SG_FEW_ROWS ? THIN_BLOCK : DEEPEST_BLOCK / 2;
    int64_t depth = sg_even_part(p->k, deepest, 16);
    int64_t width = sg_even_part(p->n, BLOCK_FLOATS / depth / SG_TILE_COLUMNS * SG_TILE_COLUMNS, SG_TILE_COLUMNS);
    for (int64_t column = 0; column < p->n; column += width) {
        for (int64_t start = 0; start < p->k; start += depth) {
            sg_product part = sg_part_of_product(p, (sg_block){0, column, p->m, sg_lesser(width, p->n - column)});
            part.k = sg_lesser(depth, p->k - start);
            part.a.data += start;
            part.b = widen(block, from_column(w, column), start, part.k, part.n);
            part.accumulate = start > 0;
            part.bias = start + depth >= p->k ? part.bias : NULL;
            sg_gemm(&part);
        }
    }
}

SG_INLINE sg_vec load_float16(const void *row, int64_t p, int64_t count) {
    return sg_load_narrow_partial((const sg_narrow *)row + p, count, SG_FLOAT16);
}

SG_INLINE sg_vec load_bfloat16(const void *row, int64_t p, int64_t count) {
    return sg_load_narrow_partial((const sg_narrow *)row + p, count, SG_BFLOAT16);
}

static void multiply_by_dots(const sg_product *p, sg_narrow_weights w) {
    sg_long_side columns = {w.data, w.column_stride, sizeof(sg_narrow), .is_b = true};
    if (w.dtype == SG_FLOAT16)
        sg_dots(p, columns, load_float16);
    else
        sg_dots(p, columns, load_bfloat16);
}

static void multiply_piece(const narrow_plan *plan, int64_t index, void *scratch) {
    sg_block block = sg_piece_at(&plan->tiling, index).block;
    sg_product part = sg_part_of_product(&plan->product, block);
    sg_narrow_weights weights = from_column(plan->weights, block.column);
    if (plan->by_integers && sg_multiply_by_integer_dots(&part, weights, scratch))
        return;
    if (weights.dtype != SG_INT8 && weights.depth_stride == 1 && part.m <= SG_FEW_ROWS)
        multiply_by_dots(&part, weights);
    else
        multiply_by_blocks(&part, weights, scratch);
}

typedef struct {
    int count;
    narrow_plan plans[MOST_PRODUCTS];
} narrow_plans;

static void narrow_task(const void *context, int64_t index, void *scratch) {
    const narrow_plans *all = context;
    const narrow_plan *plan = &all->plans[index % all->count];
    if (index / all->count < sg_piece_count(&plan->tiling))
        multiply_piece(plan, index / all->count, scratch);
}

static narrow_plan plan_product(const sg_array *operands) {
    const sg_array *weights = &operands[WEIGHTS];
    int64_t m = operands[C].shape[0], n = weights->shape[0], k = weights->shape[1];
    return (narrow_plan){
        .product = {.m = m,
                    .n = n,
                    .k = k,
                    .a = {operands[A].data, k, 1},
                    .b = {operands[A].data, 0, 0}, // Never read.
                    .c = operands[C].data,
                    .c_stride = n,
                    .bias = operands[BIAS].data},
        .weights = {weights->data, operands[SCALES].data, n == 1 ? 1 : weights->strides[0],
                    k == 1 ? 1 : weights->strides[1], weights->dtype},
        .tiling = sg_tile_products(1, m, n, k),
        .by_integers = weights->dtype == SG_INT8 && m <= MOST_INTEGER_ROWS && weights->size >= LEAST_FOR_INTEGERS,
    };
}

static void run_narrow_matmul(const sg_call *call) {
    narrow_plans all;
    all.count = call->operand_count / OPERANDS;
    int64_t pieces = 0, work = 0, bytes = BLOCK_FLOATS * sizeof(float);
    for (int i = 0; i < all.count; i++) {
        all.plans[i] = plan_product(call->operands + i * OPERANDS);
        const sg_product *p = &all.plans[i].product;
        pieces = sg_greater(pieces, sg_piece_count(&all.plans[i].tiling));
        work += sg_product_work(1, p->m, p->n, p->k);
        bytes = sg_greater(bytes, all.plans[i].by_integers ? sg_integer_dots_bytes(p->m, p->k) : 0);
    }
    sg_parallel(call, pieces * all.count, work, (size_t)bytes, narrow_task, &all);
}

static bool is_dense_float(const sg_array *array) { return array->dtype == SG_FLOAT32 && sg_is_dense(array); }

static const char *check_product(const sg_array *operands) {
    const sg_array *c = &operands[C], *a = &operands[A], *weights = &operands[WEIGHTS];
    for (const sg_array *each = c; each <= weights; each++)
        SG_REQUIRE(each->data && each->rank == 2 && each->size > 0 && (each == weights || is_dense_float(each)));
    SG_REQUIRE(c->shape[0] == a->shape[0] && c->shape[1] == weights->shape[0] && a->shape[1] == weights->shape[1]);
    for (const sg_array *each = &operands[SCALES]; each <= &operands[BIAS]; each++)
        SG_REQUIRE(!each->data || (is_dense_float(each) && each->size == c->shape[1]));
    bool along_depth = weights->shape[1] == 1 || weights->strides[1] == 1;
    if (operands[SCALES].data)
        SG_REQUIRE(weights->dtype == SG_INT8 && along_depth);
    else
        SG_REQUIRE(sg_is_narrow(weights->dtype) && (along_depth || weights->shape[0] == 1 || weights->strides[0] == 1));
    return NULL;
}

static const char *check_narrow_matmul(sg_call *call) {
    int count = call->operand_count;
    SG_REQUIRE(count > 0 && count % OPERANDS == 0 && count <= MOST_PRODUCTS * OPERANDS);
    call->written = 0;
    for (int first = 0; first < count; first += OPERANDS) {
        SG_REQUIRE_OK(check_product(call->operands + first));
        call->written |= UINT64_C(1) << (first + C);
    }
    return NULL;
}

const sg_kernel sg_narrow_matmul_kernel = {
    .name = "narrow_matmul",
    .check = check_narrow_matmul,
    .run = run_narrow_matmul,
};
