// The transforms of the image and of the weights.
#include "winograd.h"

// x = B' x, on four vectors `step` apart.
SG_INLINE void mix_inputs(sg_vec *x, int step) {
    sg_vec x0 = x[0], x1 = x[step], x2 = x[2 * step], x3 = x[3 * step];
    x[0] = x0 - x2, x[step] = x1 + x2, x[2 * step] = x2 - x1, x[3 * step] = x1 - x3;
}

SG_INLINE void transform_input(float *to, int64_t point_stride, const sg_square *square, bool pooled, int64_t c,
                               int64_t lanes) {
    sg_vec x[SG_POINTS];
    SG_UNROLL
    for (int p = 0; p < SG_POINTS; p++)
        x[p] = sg_load_pixel(square, p, pooled, c, lanes);
    SG_UNROLL
    for (int i = 0; i < 4; i++)
        mix_inputs(x + i, 4);
    SG_UNROLL
    for (int i = 0; i < 4; i++)
        mix_inputs(x + 4 * i, 1);
    SG_UNROLL
    for (int p = 0; p < SG_POINTS; p++, to += point_stride)
        sg_store(to, x[p]);
}

SG_INLINE void transform_tiles(float *points, int64_t point_stride, const sg_tile_source *source, sg_tiles tiles,
                               bool pooled) {
    const int64_t channels = source->channels;
    sg_place at = sg_place_at(tiles.first, tiles.rows, tiles.columns);
    for (int64_t t = 0; t < tiles.count; t++, sg_advance(&at, tiles.rows, tiles.columns)) {
        sg_square square;
        sg_find_square(&square, 4, pooled, source, at);
        int64_t c = 0;
        for (; c + SG_LANES <= channels; c += SG_LANES, points += SG_LANES)
            transform_input(points, point_stride, &square, pooled, c, SG_LANES);
        if (c < channels) {
            transform_input(points, point_stride, &square, pooled, c, channels - c);
            points += SG_LANES;
        }
    }
}

void sg_transform_inputs(float *points, int64_t point_stride, const sg_tile_source *source, sg_tiles tiles) {
    if (source->positions)
        transform_tiles(points, point_stride, source, tiles, true);
    else
        transform_tiles(points, point_stride, source, tiles, false);
}

void sg_expect_tiles(sg_forecast *forecast, const sg_tile_source *source, sg_tiles tiles) {
    const sg_array *image = source->values;
    int64_t step = image->strides[2], all = image->shape[0] * tiles.rows * tiles.columns;
    double pixels_per_tile = (double)(image->size / image->shape[3]) / (double)all;
    // The rows just below a tile were fetched for its neighbour above.
    int64_t first = (int64_t)((double)(tiles.first + tiles.count) * pixels_per_tile) + image->shape[2];
    int64_t count = (int64_t)((double)tiles.count * pixels_per_tile) + 1;
    if (!sg_is_dense(image))
        return;
    sg_expect_channels(forecast, image->data, first * step + source->first_channel, count * step, source->channels,
                       step);
    if (source->positions)
        sg_expect_channels(forecast, source->positions->data, first * step + source->first_channel, count * step,
                           source->channels, step);
}

// This many inputs' taps are whole cache lines of a layer's weights, and stay in L1 once staged.
enum { INPUT_BLOCK = 16, STAGED_TAP = INPUT_BLOCK * SG_TILE_COLUMNS + 16 };

// w = G w, from three vectors `step` apart to four.
SG_INLINE void mix_weights(sg_vec *w, int step) {
    sg_vec ends = w[0] + w[2 * step], middle = w[step];
    w[3 * step] = w[2 * step], w[step] = (ends + middle) * 0.5f, w[2 * step] = (ends - middle) * 0.5f;
}

SG_INLINE void transform_staged(float *to, int64_t point_stride, const float *staged) {
    sg_vec w[SG_POINTS];
    SG_UNROLL
    for (int tap = 0; tap < 9; tap++)
        w[tap / 3 * 4 + tap % 3] = sg_load(staged + tap * STAGED_TAP);
    SG_UNROLL
    for (int i = 0; i < 3; i++)
        mix_weights(w + i, 4);
    SG_UNROLL
    for (int i = 0; i < 4; i++)
        mix_weights(w + 4 * i, 1);
    SG_UNROLL
    for (int p = 0; p < SG_POINTS; p++, to += point_stride)
        sg_store(to, w[p]);
}

void sg_transform_weights(float *points, int64_t point_stride, const sg_array *weight, int64_t first_input,
                          int64_t inputs, int64_t j) {
    _Alignas(64) float staged[9 * STAGED_TAP];
    const int64_t width = sg_panel_width(weight->shape[3], j), end = first_input + inputs;
    for (int64_t input = first_input; input < end; input += INPUT_BLOCK) {
        sg_weight_block block = {
            .weight = weight,
            .first = (const float *)weight->data + input * weight->strides[2] + j * weight->strides[3],
            .inputs = sg_lesser(INPUT_BLOCK, end - input),
            .outputs = sg_lesser(width, weight->shape[3] - j),
        };
        sg_fill_panels(staged, STAGED_TAP, block);
        for (int64_t at = 0; at < block.inputs * width; at += SG_LANES, points += SG_LANES)
            transform_staged(points, point_stride, staged + at);
    }
}

// One panel's weights for a block of inputs. A panel holds its 16 points one after the other.
static void weights_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *packed = context, *weight = packed + 1;
    int64_t inputs = weight->shape[2], blocks = sg_divide_up(inputs, INPUT_BLOCK);
    int64_t j = index / blocks * SG_TILE_COLUMNS, first = index % blocks * INPUT_BLOCK;
    int64_t width = sg_panel_width(weight->shape[3], j);
    float *to = (float *)packed->data + j * SG_POINTS * inputs + first * width;
    sg_transform_weights(to, inputs * width, weight, first, sg_lesser(INPUT_BLOCK, inputs - first), j);
}

static const char *check_weights(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(call->operands[0].shape[2] == sg_packed_width(call->operands[1].shape[3]));
    return NULL;
}

static void run_weights(const sg_call *call) {
    const sg_array *weight = &call->operands[1];
    int64_t tasks = sg_divide_up(weight->shape[3], SG_TILE_COLUMNS) * sg_divide_up(weight->shape[2], INPUT_BLOCK);
    sg_parallel(call, tasks, weight->size, 0, weights_task, call->operands);
}

const sg_kernel sg_winograd_pack_kernel = {
    .name = "winograd_pack",
    .signature = "out f32[16 inputs _] dense, in f32[3 3 inputs _]",
    .check = check_weights,
    .run = run_weights,
};
