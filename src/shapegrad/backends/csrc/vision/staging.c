// The steps around a convolution: padding its image, packing its weights, and adding up partial gradients.
#include "panel.h"

static void pad_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *padded = &call->operands[0], *image = &call->operands[1];
    int64_t top = call->integers[0], left = call->integers[1], height = padded->shape[1], length = padded->shape[2];
    real *plane = (real *)padded->data + index * height * length, *unwritten = plane;
    for (int64_t row = 0; row < image->shape[1]; row++) {
        real *to = plane + (top + row) * length + left;
        memset(unwritten, 0, (size_t)(to - unwritten) * sizeof(real));
        memmove(to, (const real *)image->data + index * image->strides[0] + row * image->strides[1],
                (size_t)image->shape[2] * sizeof(real));
        unwritten = to + image->shape[2];
    }
    memset(unwritten, 0, (size_t)(plane + height * length - unwritten) * sizeof(real));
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
    .signature = "out real[planes _ _] dense, in real[planes _ _] inner",
    .integers = 2,
    .check = check_pad,
    .run = run_pad,
};

static void fill_panel(real *panel, sg_matrix from, int64_t depth, int64_t columns) {
    int64_t width = sg_round_up(columns, SG_LANES);
    for (int64_t k = 0; columns < width && k < depth; k++)
        sg_store(panel + (k + 1) * width - SG_LANES, sg_zero());
    if (from.row_stride == 1) {
        sg_transpose(panel, width, from.data, from.column_stride, columns, depth);
        return;
    }
    for (int64_t k = 0; k < depth; k++, panel += width, from.data += from.row_stride) {
        if (from.column_stride == 1)
            memmove(panel, from.data, (size_t)columns * sizeof(real));
        else
            for (int64_t j = 0; j < columns; j++)
                panel[j] = from.data[j * from.column_stride];
    }
}

// Weights as a layer keeps them: each kernel's taps are adjacent, though a flipped view counts them backwards.
typedef struct {
    int64_t taps, tap_stride, width;
    int64_t output_stride, ahead; // In the weights: to the next output, and to the next block of inputs.
    const real *end;              // Of their memory.
} kernel_layout;

// square[k] holds float k from `from` on, of each of the first `outputs`. It has zeros in the other lanes.
SG_INLINE void load_square(sg_vec square[SG_LANES], const kernel_layout *layout, const real *from, int64_t outputs,
                           int64_t count) {
    const int64_t stride = layout->output_stride;
    if (layout->end - from >= (SG_LANES - 1) * stride + SG_LANES) {
        for (int64_t i = 0; i < SG_LANES * stride; i += sg_greater(stride, 16))
            __builtin_prefetch((const void *)sg_address(from, layout->ahead + i), 0, 2);
        sg_load_transposed(square, from, stride);
        for (int k = 0; outputs < SG_LANES && k < SG_LANES; k++)
            square[k] = sg_keep(sg_iota() < (int32_t)outputs, square[k]);
    } else {
        real rows[SG_LANES * SG_LANES];
        for (int64_t i = 0; i < SG_LANES; i++)
            sg_store(rows + i * SG_LANES, i < outputs ? sg_load_partial(from + i * stride, count) : sg_zero());
        sg_load_transposed(square, rows, SG_LANES);
    }
}

// Spreads `length` adjacent floats of each of a vector of outputs over the panels.
static void transpose_kernels(real *to, const kernel_layout *layout, const real *from, int64_t length,
                              int64_t outputs) {
    const int64_t taps = layout->taps, tap_stride = layout->tap_stride, width = layout->width;
    for (int64_t first = 0, tap = 0; first < length; first += SG_LANES) {
        sg_vec square[SG_LANES];
        load_square(square, layout, from + first, outputs, length - first);
        for (int k = 0; k < sg_lesser(SG_LANES, length - first); k++) {
            sg_store(to + tap * tap_stride, square[k]);
            if (++tap == taps)
                tap = 0, to += width;
        }
    }
}

static const real *end_of(const sg_array *array) {
    const real *end = (const real *)array->data + 1;
    for (int axis = 0; axis < array->rank; axis++)
        end += sg_greater(array->strides[axis], 0) * (array->shape[axis] - 1);
    return end;
}

void sg_fill_panels(real *panels, int64_t tap_stride, sg_weight_block block) {
    const int64_t *shape = block.weight->shape + block.weight->rank - 4,
                  *strides = block.weight->strides + block.weight->rank - 4;
    const int64_t taps = shape[0] * shape[1], step = shape[1] > 1 ? strides[1] : strides[0];
    if ((step != 1 && step != -1) || (shape[0] > 1 && strides[0] != shape[1] * step) || strides[3] <= 0) {
        for (int64_t tap = 0; tap < taps; tap++) {
            sg_matrix matrix = {block.first + tap / shape[1] * strides[0] + tap % shape[1] * strides[1], strides[2],
                                strides[3]};
            fill_panel(panels + tap * tap_stride, matrix, block.inputs, block.outputs);
        }
        return;
    }
    const kernel_layout layout = {
        .taps = taps,
        .tap_stride = step * tap_stride,
        .width = sg_round_up(block.outputs, SG_LANES),
        .output_stride = strides[3],
        .ahead = block.inputs * strides[2],
        .end = end_of(block.weight),
    };
    if (step < 0)
        panels += (taps - 1) * tap_stride, block.first -= taps - 1;
    const int64_t adjacent = strides[2] == taps ? block.inputs : 1;
    for (int64_t input = 0; input < block.inputs; input += adjacent)
        for (int64_t j = 0; j < block.outputs; j += SG_LANES)
            transpose_kernels(panels + input * layout.width + j, &layout,
                              block.first + input * strides[2] + j * strides[3], adjacent * taps, block.outputs - j);
}

enum { INPUT_BLOCK = 16 }; // Whole cache lines of each output's weights.

// One panel's weights for a block of inputs.
static void pack_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *packed = context, *weight = packed + 1;
    const int64_t *strides = weight->strides, inputs = weight->shape[3], outputs = weight->shape[4];
    sg_place at = sg_place_at(index, sg_divide_up(outputs, SG_TILE_COLUMNS), sg_divide_up(inputs, INPUT_BLOCK));
    int64_t j = at.row * SG_TILE_COLUMNS, first = at.column * INPUT_BLOCK, width = sg_panel_width(outputs, j);
    real *panel = (real *)packed->data + at.sample * packed->strides[0] + j * packed->shape[1];
    sg_weight_block block = {
        .weight = weight,
        .first = (const real *)weight->data + at.sample * strides[0] + first * strides[3] + j * strides[4],
        .inputs = sg_lesser(INPUT_BLOCK, inputs - first),
        .outputs = sg_lesser(width, outputs - j),
    };
    sg_fill_panels(panel + first * width, inputs * width, block);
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
    .signature = "out real[groups _ _] dense, in real[groups _ _ _ _]",
    .check = check_pack,
    .run = run_pack,
};

enum { SUM_BLOCK = 2048 }; // The running total stays in L1.

static void sum_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *total = context, *parts = total + 1;
    int64_t first = index * SUM_BLOCK, count = sg_lesser(SUM_BLOCK, total->size - first);
    real *to = (real *)total->data + first;
    memset(to, 0, (size_t)count * sizeof(real));
    for (int64_t part = 0; part < parts->shape[0]; part++) {
        const real *from = (const real *)parts->data + part * total->size + first;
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
    .signature = "out real[size] dense, in real[_ size] dense",
    .run = run_sum,
};
