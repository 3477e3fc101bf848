// The steps around a convolution: padding its image, packing its weights, and adding up partial gradients.
#include "panel.h"

static void pad_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *padded = &call->operands[0], *image = &call->operands[1];
    int64_t top = call->integers[0], left = call->integers[1], height = padded->shape[1], length = padded->shape[2];
    float *plane = (float *)padded->data + index * height * length, *unwritten = plane;
    for (int64_t row = 0; row < image->shape[1]; row++) {
        float *to = plane + (top + row) * length + left;
        memset(unwritten, 0, (size_t)(to - unwritten) * sizeof(float));
        memmove(to, (const float *)image->data + index * image->strides[0] + row * image->strides[1],
                (size_t)image->shape[2] * sizeof(float));
        unwritten = to + image->shape[2];
    }
    memset(unwritten, 0, (size_t)(plane + height * length - unwritten) * sizeof(float));
}

static const char *check_pad(sg_call *call) {
    const sg_array *padded = &call->operands[0], *image = &call->operands[1];
    SG_REQUIRE(sg_none_empty(call));
    for (int axis = 1; axis <= 2; axis++)
        SG_REQUIRE(call->integers[axis - 1] >= 0 &&
                   call->integers[axis - 1] <= padded->shape[axis] - image->shape[axis]);
    return NULL;
}

static void run_pad(const sg_call *call) {
    sg_parallel(call, call->operands[0].shape[0], call->operands[0].size, 0, pad_task, call);
}

// Sets each plane among zeros. Integers: its first row and column.
const sg_kernel sg_pad_planes_kernel = {
    .name = "pad_planes",
    .signature = "out f32[planes _ _] dense, in f32[planes _ _] inner",
    .integers = 2,
    .check = check_pad,
    .run = run_pad,
};

enum { INPUT_BLOCK = 16 }; // A cache line of a 1x1 kernel's weights.

// One panel's weights for a block of inputs.
static void pack_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *packed = context, *weight = packed + 1;
    const int64_t *shape = weight->shape, *strides = weight->strides;
    int64_t inputs = shape[3], outputs = shape[4];
    sg_place at = sg_place_at(index, sg_divide_up(outputs, SG_TILE_COLUMNS), sg_divide_up(inputs, INPUT_BLOCK));
    int64_t j = at.row * SG_TILE_COLUMNS, first = at.column * INPUT_BLOCK,
            count = sg_lesser(INPUT_BLOCK, inputs - first);
    int64_t width = sg_panel_width(outputs, j), columns = sg_lesser(width, outputs - j);
    float *panel = (float *)packed->data + at.sample * packed->strides[0] + j * packed->shape[1];
    const float *block = (const float *)weight->data + at.sample * strides[0] + first * strides[3] + j * strides[4];
    for (int64_t row = 0; row < shape[1]; row++)
        for (int64_t column = 0; column < shape[2]; column++)
            sg_fill_panel(panel + ((row * shape[2] + column) * inputs + first) * width,
                          (sg_matrix){block + row * strides[1] + column * strides[2], strides[3], strides[4]}, count,
                          columns);
}

static const char *check_pack(sg_call *call) {
    const sg_array *packed = &call->operands[0], *weight = &call->operands[1];
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(packed->shape[1] == weight->shape[1] * weight->shape[2] * weight->shape[3]);
    SG_REQUIRE(packed->shape[2] == sg_packed_width(weight->shape[4]));
    return NULL;
}

static void run_pack(const sg_call *call) {
    const sg_array *weight = &call->operands[1];
    int64_t blocks = sg_divide_up(weight->shape[4], SG_TILE_COLUMNS) * sg_divide_up(weight->shape[3], INPUT_BLOCK);
    sg_parallel(call, weight->shape[0] * blocks, weight->size, 0, pack_task, call->operands);
}

// Packs weights (groups, kernel height, kernel width, inputs, outputs) into panels.
const sg_kernel sg_conv_pack_kernel = {
    .name = "conv_pack",
    .signature = "out f32[groups _ _] dense, in f32[groups _ _ _ _]",
    .check = check_pack,
    .run = run_pack,
};

enum { SUM_BLOCK = 2048 }; // The running total stays in L1.

static void sum_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *total = context, *parts = total + 1;
    int64_t first = index * SUM_BLOCK, count = sg_lesser(SUM_BLOCK, total->size - first);
    float *to = (float *)total->data + first;
    memset(to, 0, (size_t)count * sizeof(float));
    for (int64_t part = 0; part < parts->shape[0]; part++) {
        const float *from = (const float *)parts->data + part * total->size + first;
        for (int64_t i = 0; i < count; i += SG_LANES)
            sg_store_partial(to + i, sg_load_partial(to + i, count - i) + sg_load_partial(from + i, count - i),
                             count - i);
    }
}

static void run_sum(const sg_call *call) {
    sg_parallel(call, sg_divide_up(call->operands[0].size, SUM_BLOCK), call->operands[1].size, 0, sum_task,
                call->operands);
}

const sg_kernel sg_sum_parts_kernel = {
    .name = "sum_parts",
    .signature = "out f32[size] dense, in f32[_ size] dense",
    .run = run_sum,
};
