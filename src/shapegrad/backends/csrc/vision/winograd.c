// The forward pass, which is also the input's gradient once the weights are flipped.
#include "winograd.h"

// x = B' x, on four vectors `step` apart.
SG_INLINE void mix_inputs(sg_vec *x, int step) {
    sg_vec x0 = x[0], x1 = x[step], x2 = x[2 * step], x3 = x[3 * step];
    x[0] = x0 - x2, x[step] = x1 + x2, x[2 * step] = x2 - x1, x[3 * step] = x1 - x3;
}

SG_INLINE void transform_input(float *to, int64_t point_stride, const float **pixels, int64_t channel, int64_t lanes) {
    sg_vec x[SG_POINTS];
    SG_UNROLL
    for (int p = 0; p < SG_POINTS; p++)
        x[p] = sg_load_partial(pixels[p] + channel, lanes);
    SG_UNROLL
    for (int i = 0; i < 4; i++)
        mix_inputs(x + i, 4);
    SG_UNROLL
    for (int i = 0; i < 4; i++)
        mix_inputs(x + 4 * i, 1);
    SG_UNROLL
    for (int p = 0; p < SG_POINTS; p++)
        sg_store(to + p * point_stride, x[p]);
}

void sg_transform_inputs(float *points, int64_t point_stride, const sg_tile_source *source, sg_tiles tiles) {
    sg_place at = sg_place_at(tiles.first, tiles.rows, tiles.columns);
    for (int64_t t = 0; t < tiles.count; t++, sg_advance(&at, tiles.rows, tiles.columns)) {
        const float *pixels[SG_POINTS];
        sg_list_pixels(pixels, 4, source, at);
        int64_t c = 0;
        for (; c + SG_LANES <= source->channels; c += SG_LANES, points += SG_LANES)
            transform_input(points, point_stride, pixels, c, SG_LANES);
        if (c < source->channels) {
            transform_input(points, point_stride, pixels, c, source->channels - c);
            points += SG_LANES;
        }
    }
}

enum { INPUT_BLOCK = 8, STAGED_TAP = INPUT_BLOCK * SG_TILE_COLUMNS }; // Nine taps of this many inputs stay in L1.

// w = G w, from three vectors `step` apart to four.
SG_INLINE void mix_weights(sg_vec *w, int step) {
    sg_vec ends = w[0] + w[2 * step], middle = w[step];
    w[3 * step] = w[2 * step], w[step] = (ends + middle) * 0.5f, w[2 * step] = (ends - middle) * 0.5f;
}

// One panel's weights for a block of inputs. A panel holds its 16 points one after the other.
static void weights_task(const void *context, int64_t index, void *scratch) {
    const sg_array *packed = context, *weight = packed + 1;
    const int64_t *strides = weight->strides;
    int64_t inputs = weight->shape[2], outputs = weight->shape[3], blocks = sg_divide_up(inputs, INPUT_BLOCK);
    int64_t j = index / blocks * SG_TILE_COLUMNS, first = index % blocks * INPUT_BLOCK;
    int64_t width = sg_panel_width(outputs, j), count = sg_lesser(INPUT_BLOCK, inputs - first);
    const float *block = (const float *)weight->data + first * strides[2] + j * strides[3];
    float *staged = scratch, *to = (float *)packed->data + j * SG_POINTS * inputs + first * width;
    for (int tap = 0; tap < 9; tap++)
        sg_fill_panel(staged + tap * STAGED_TAP,
                      (sg_matrix){block + tap / 3 * strides[0] + tap % 3 * strides[1], strides[2], strides[3]}, count,
                      sg_lesser(width, outputs - j));
    for (int64_t at = 0; at < count * width; at += SG_LANES) {
        sg_vec w[SG_POINTS];
        SG_UNROLL
        for (int tap = 0; tap < 9; tap++)
            w[tap / 3 * 4 + tap % 3] = sg_load(staged + tap * STAGED_TAP + at);
        SG_UNROLL
        for (int i = 0; i < 3; i++)
            mix_weights(w + i, 4);
        SG_UNROLL
        for (int i = 0; i < 4; i++)
            mix_weights(w + 4 * i, 1);
        SG_UNROLL
        for (int p = 0; p < SG_POINTS; p++)
            sg_store(to + p * inputs * width + at, w[p]);
    }
}

static const char *check_weights(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(call->operands[0].shape[2] == sg_packed_width(call->operands[1].shape[3]));
    return NULL;
}

static void run_weights(const sg_call *call) {
    const sg_array *weight = &call->operands[1];
    int64_t tasks = sg_divide_up(weight->shape[3], SG_TILE_COLUMNS) * sg_divide_up(weight->shape[2], INPUT_BLOCK);
    sg_parallel(call, tasks, weight->size, 9 * STAGED_TAP * sizeof(float), weights_task, call->operands);
}

const sg_kernel sg_winograd_pack_kernel = {
    .name = "winograd_pack",
    .signature = "out f32[16 inputs _] dense, in f32[3 3 inputs _]",
    .check = check_weights,
    .run = run_weights,
};

enum {
    SMALL_BLOCK = 30,          // Tiles in a task while the weights stay in L2: a multiple of the tiles' rows.
    LARGE_BLOCK = 60,          // Once they do not, more tiles must share each pass over them.
    CACHED_WEIGHTS = 96 * 1024, // In floats.
    ENOUGH_TASKS = 8,
};

typedef struct {
    const sg_array *y, *x;
    const float *packed, *bias;
    int64_t top, left;
    sg_range range;
    int64_t block, blocks, column_parts;
    int64_t input_stride, output_stride; // Between points, in scratch.
} forward_job;

// Gives A' m A, in reading order.
SG_INLINE void transform_output(sg_vec y[4], const float *from, int64_t point_stride) {
    sg_vec half[8];
    SG_UNROLL
    for (int i = 0; i < 4; i++) {
        const float *row = from + 4 * i * point_stride;
        sg_vec m1 = sg_load(row + point_stride), m2 = sg_load(row + 2 * point_stride);
        half[2 * i] = sg_load(row) + (m1 + m2);
        half[2 * i + 1] = (m1 - m2) - sg_load(row + 3 * point_stride);
    }
    SG_UNROLL
    for (int j = 0; j < 2; j++) {
        y[j] = half[j] + (half[2 + j] + half[4 + j]);
        y[2 + j] = (half[2 + j] - half[4 + j]) - half[6 + j];
    }
}

static void store_outputs(const forward_job *job, const float *points, sg_tiles tiles, int64_t first, int64_t columns) {
    const sg_array *y = job->y;
    const int64_t down = y->strides[1], right = y->strides[2], point_stride = job->output_stride;
    const sg_range range = job->range;
    sg_place at = sg_place_at(tiles.first, tiles.rows, tiles.columns);
    for (int64_t t = 0; t < tiles.count; t++, sg_advance(&at, tiles.rows, tiles.columns)) {
        float *corner = sg_pixel(y, at.sample, 2 * at.row, 2 * at.column) + first;
        bool has_lower = 2 * at.row + 1 < y->shape[1], has_right = 2 * at.column + 1 < y->shape[2];
        for (int64_t c = 0; c < columns; c += SG_LANES, points += SG_LANES) {
            sg_vec values[4], bias = job->bias ? sg_load_partial(job->bias + first + c, columns - c) : sg_zero();
            transform_output(values, points, point_stride);
            SG_UNROLL
            for (int i = 0; i < 4; i++)
                if ((i < 2 || has_lower) && (i % 2 == 0 || has_right))
                    sg_store_partial(corner + i / 2 * down + i % 2 * right + c, sg_clamp(values[i] + bias, range), columns - c);
        }
    }
}

static void forward_task(const void *context, int64_t index, void *scratch) {
    const forward_job *job = context;
    int64_t inputs = job->x->shape[3], outputs = job->y->shape[3], padded_inputs = sg_round_up(inputs, SG_LANES);
    float *input_points = scratch, *output_points = input_points + SG_POINTS * job->input_stride;
    float *zeros = output_points + SG_POINTS * job->output_stride;
    memset(zeros, 0, (size_t)inputs * sizeof(float));

    sg_tiles tiles = sg_all_tiles(job->y);
    tiles.first = index % job->blocks * job->block;
    tiles.count = sg_lesser(job->block, tiles.count - tiles.first);
    sg_transform_inputs(input_points, job->input_stride, &(sg_tile_source){job->x, job->top, job->left, 0, inputs, zeros}, tiles);
    for (int p = 0; tiles.count % 2 && p < SG_POINTS; p++)
        memset(input_points + p * job->input_stride + tiles.count * padded_inputs, 0, (size_t)inputs * sizeof(float));

    int64_t panels = sg_divide_up(outputs, SG_TILE_COLUMNS), part = index / job->blocks;
    int64_t end = sg_part_start(panels, job->column_parts, part + 1) * SG_TILE_COLUMNS;
    for (int64_t j = sg_part_start(panels, job->column_parts, part) * SG_TILE_COLUMNS; j < end; j += SG_TILE_COLUMNS) {
        int64_t width = sg_panel_width(outputs, j);
        for (int p = 0; p < SG_POINTS; p++)
            sg_multiply_panel(&(sg_panel_product){
                .rows = sg_round_up(tiles.count, 2),
                .depth = inputs,
                .width = width,
                .a = {input_points + p * job->input_stride, padded_inputs, 1},
                .b = job->packed + (j * SG_POINTS + p * width) * inputs,
                .c = output_points + p * job->output_stride,
            });
        store_outputs(job, output_points, tiles, j, sg_lesser(width, outputs - j));
    }
}

static const char *check_forward(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call) && sg_is_modest(call->integers, 2));
    SG_REQUIRE(call->operands[2].shape[2] == sg_packed_width(call->operands[0].shape[3]));
    return NULL;
}

static void run_forward(const sg_call *call) {
    const sg_array *y = &call->operands[0], *x = &call->operands[1], *packed = &call->operands[2];
    forward_job job = {.y = y, .x = x, .packed = packed->data, .bias = call->operands[3].data,
                       .top = call->integers[0], .left = call->integers[1], .range = sg_range_of(call)};
    int64_t tiles = sg_all_tiles(y).count, padded_inputs = sg_round_up(x->shape[3], SG_LANES);
    job.block = packed->size <= CACHED_WEIGHTS ? SMALL_BLOCK : LARGE_BLOCK;
    job.blocks = sg_divide_up(tiles, job.block);
    job.block = sg_round_up(sg_divide_up(tiles, job.blocks), 2);
    job.column_parts = sg_lesser(sg_divide_up(ENOUGH_TASKS, job.blocks), sg_divide_up(y->shape[3], SG_TILE_COLUMNS));
    job.input_stride = sg_point_stride(job.block * padded_inputs);
    job.output_stride = sg_point_stride(job.block * sg_panel_width(y->shape[3], 0));
    size_t floats = (size_t)(SG_POINTS * (job.input_stride + job.output_stride) + padded_inputs);
    sg_parallel(call, job.blocks * job.column_parts, y->size * 4, floats * sizeof(float), forward_task, &job);
}

// Integers: the padding above and to the left. Reals: the activation's range.
const sg_kernel sg_winograd_kernel = {
    .name = "winograd",
    .signature = "out f32[batch _ _ outputs] inner, in f32[batch _ _ inputs] inner, in f32[16 inputs _] dense, "
                 "in f32[outputs] dense optional",
    .integers = 2,
    .reals = 2,
    .check = check_forward,
    .run = run_forward,
};
