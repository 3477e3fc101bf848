// The kernel "matmul": c = relu?(a b + bias) for a batch of matrices, and then perhaps a chain over each block of c.
// A single b may come with the result of "matmul_pack".
#include "chain.h"
#include "tile.h"

enum { C, A, B, PACKED_B, BIAS, FIRST_OF_CHAIN };
enum { PACKED_COLUMNS = 64 }; // Whole panels on every instruction set.
enum { RELU, FIRST_CHAIN_INTEGER };

typedef struct {
    const sg_array *operands;
    sg_product product; // Of the first matrices.
    sg_chain chain;
    sg_tiling tiling;
} matmul_plan;

typedef struct {
    const sg_chain *chain;
    int64_t matrix;
} epilogue_context;

static void run_epilogue(const void *context, sg_block block) {
    const epilogue_context *epilogue = context;
    sg_run_chain(epilogue->chain, epilogue->matrix, block);
}

static void multiply_piece(const matmul_plan *plan, sg_piece piece) {
    int batch_axes = plan->operands[C].rank - 2;
    for (int64_t matrix = piece.first_matrix; matrix < piece.end_matrix; matrix++) {
        sg_product part = sg_part_of_product(&plan->product, piece.block);
        int64_t c_offset = sg_offset(&plan->operands[C], batch_axes, matrix);
        part.c += c_offset;
        part.companion = part.companion ? part.companion + c_offset : NULL;
        part.a.data += sg_offset(&plan->operands[A], batch_axes, matrix);
        part.b.data += sg_offset(&plan->operands[B], batch_axes, matrix);
        part.context = &(epilogue_context){&plan->chain, matrix};
        sg_gemm(&part);
    }
}

static void matmul_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const matmul_plan *plan = context;
    multiply_piece(plan, sg_piece_at(&plan->tiling, index));
}

// An axis of size 1 is adjacent whatever its stride, and an empty matrix is never stepped through.
static sg_matrix first_matrix(const sg_array *array) {
    const int64_t *shape = array->shape + array->rank - 2, *strides = array->strides + array->rank - 2;
    return (sg_matrix){array->data, shape[0] == 1 ? 1 : strides[0], shape[1] == 1 ? 1 : strides[1]};
}

// Notes the chain's operands that are laid out like C, but are not C.
static void find_companions(matmul_plan *plan, uintptr_t *others) {
    const sg_array *c = &plan->operands[C];
    sg_product *product = &plan->product;
    product->others = others;
    for (const sg_array *each = plan->chain.operands; each < plan->chain.operands + plan->chain.operand_count; each++) {
        if (each->dtype != SG_REAL || each->data == c->data ||
            memcmp(each->strides, c->strides, (size_t)c->rank * sizeof *c->strides) != 0)
            continue;
        if (product->companion)
            others[product->other_count++] = (uintptr_t)each->data - (uintptr_t)c->data;
        else
            product->companion = each->data;
    }
}

static void run_matmul(const sg_call *call) {
    const sg_array *c = &call->operands[C], *a = &call->operands[A];
    if (c->size == 0)
        return;
    int64_t m = c->shape[c->rank - 2], n = c->shape[c->rank - 1], k = a->shape[a->rank - 1];
    int64_t count = c->rank == 2 ? 1 : c->size / m / n, work = sg_product_work(count, m, n, k);
    matmul_plan plan = {
        .operands = call->operands,
        .product = {.m = m,
                    .n = n,
                    .k = k,
                    .a = first_matrix(a),
                    .b = first_matrix(&call->operands[B]),
                    .packed_b = call->operands[PACKED_B].data,
                    .c = c->data,
                    .c_stride = c->strides[c->rank - 2],
                    .bias = call->operands[BIAS].data,
                    .relu = call->integers[RELU]},
    };
    uintptr_t others[SG_MAX_OPERANDS];
    if (call->operand_count > FIRST_OF_CHAIN) {
        plan.chain = sg_read_chain(call, FIRST_OF_CHAIN, FIRST_CHAIN_INTEGER);
        plan.product.epilogue = run_epilogue;
        find_companions(&plan, others);
    }
    if (work < SG_PARALLEL_WORK) {
        multiply_piece(&plan, (sg_piece){0, count, {0, 0, m, n}});
        return;
    }
    if (count == 1 && sg_suits_depth_split(&plan.product)) {
        epilogue_context epilogue = {&plan.chain, 0};
        plan.product.context = &epilogue;
        sg_multiply_by_depths(call, &plan.product);
        return;
    }
    plan.tiling = sg_tile_products(count, m, n, k);
    sg_parallel(call, sg_piece_count(&plan.tiling), work, 0, matmul_task, &plan);
}

static bool fits_packed(const sg_array *packed, const sg_array *b) {
    return packed->size == b->shape[0] * sg_round_up(b->shape[1], PACKED_COLUMNS);
}

static const char *check_matmul(sg_call *call) {
    SG_REQUIRE(call->operand_count >= FIRST_OF_CHAIN && call->integer_count >= FIRST_CHAIN_INTEGER);
    const sg_array *c = &call->operands[C], *a = &call->operands[A], *b = &call->operands[B];
    const sg_array *packed = &call->operands[PACKED_B], *bias = &call->operands[BIAS];
    int row = c->rank - 2, column = c->rank - 1;
    for (const sg_array *each = c; each <= b; each++) {
        SG_REQUIRE(each->data && each->dtype == SG_REAL && each->rank == c->rank && each->rank >= 2);
        for (int axis = 0; axis < c->rank; axis++) {
            SG_REQUIRE(axis >= row || each->shape[axis] == c->shape[axis]);
            SG_REQUIRE(each->size > 0 || each->strides[axis] == 0);
        }
    }
    SG_REQUIRE(a->shape[row] == c->shape[row] && b->shape[column] == c->shape[column]);
    SG_REQUIRE(a->shape[column] == b->shape[row]);
    SG_REQUIRE(c->size == 0 || c->shape[column] == 1 || c->strides[column] == 1);
    SG_REQUIRE(!bias->data || (bias->dtype == SG_REAL && bias->size == c->shape[column] && sg_is_dense(bias)));
    SG_REQUIRE(!packed->data ||
               (packed->dtype == SG_REAL && sg_is_dense(packed) && c->rank == 2 && fits_packed(packed, b)));
    call->written = 1 << C;
    if (call->operand_count == FIRST_OF_CHAIN)
        return NULL;
    SG_REQUIRE(sg_same_shape(c, &call->operands[FIRST_OF_CHAIN]));
    return sg_check_chain(call, FIRST_OF_CHAIN, FIRST_CHAIN_INTEGER);
}

const sg_kernel sg_matmul_kernel = {
    .name = "matmul",
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_matmul,
    .run = run_matmul,
};

static void pack_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *packed = context, *b = packed + 1;
    int64_t k = b->shape[0], column = index * PACKED_COLUMNS;
    sg_matrix columns = first_matrix(b);
    columns.data += column * columns.column_stride;
    sg_pack((real *)packed->data + column * k, columns, k, sg_lesser(PACKED_COLUMNS, b->shape[1] - column));
}

static const char *check_pack(sg_call *call) {
    SG_REQUIRE(call->operands[1].size > 0 && fits_packed(&call->operands[0], &call->operands[1]));
    return NULL;
}

static void run_pack(const sg_call *call) {
    const sg_array *b = &call->operands[1];
    sg_parallel(call, sg_divide_up(b->shape[1], PACKED_COLUMNS), b->size, 0, pack_task, call->operands);
}

const sg_kernel sg_matmul_pack_kernel = {
    .name = "matmul_pack",
    .signature = "out real[_] dense, in real[_ _]",
    .check = check_pack,
    .run = run_pack,
};
