// The weight's gradient by the same transforms: dw = G' (the sum over tiles of (B' x B) * (A dy A')) G.
#include "winograd.h"

// A task's sums and both transforms of a block of tiles stay in L2.
enum { INPUT_BLOCK = 64, OUTPUT_BLOCK = 64, TILE_BLOCK = 48 };

typedef struct {
    const sg_array *dw, *db;
    sg_tile_source x, dy;
    sg_tiles tiles;
    int64_t input_stride, output_stride, sum_stride; // Between points, in scratch.
} gradient_job;

// dy = A dy, from two vectors `step` apart to four. The last should be negated: `store_sums` makes up for that.
SG_INLINE void mix_gradients(sg_vec *dy, int step) {
    sg_vec first = dy[0], second = dy[step];
    dy[step] = first + second, dy[2 * step] = first - second, dy[3 * step] = second;
}

// Writes a panel (tiles, channels) for each point, and adds the pixels to `bias_sums`.
SG_INLINE void transform_gradients(float *points, int64_t point_stride, float *bias_sums, const sg_tile_source *source,
                                   sg_tiles tiles, bool pooled) {
    float sums[SG_TILE_COLUMNS] = {0};
    sg_place at = sg_place_at(tiles.first, tiles.rows, tiles.columns);
    for (int64_t t = 0; t < tiles.count; t++, sg_advance(&at, tiles.rows, tiles.columns)) {
        sg_square square;
        sg_find_square(&square, 2, pooled, source, at);
        for (int64_t c = 0; c < source->channels; c += SG_LANES, points += SG_LANES) {
            sg_vec dy[SG_POINTS];
            SG_UNROLL
            for (int i = 0; i < 4; i++)
                dy[i / 2 * 4 + i % 2] = sg_load_pixel(&square, i, pooled, c, source->channels - c);
            mix_gradients(dy, 4);
            mix_gradients(dy + 1, 4);
            SG_UNROLL
            for (int i = 0; i < 4; i++)
                mix_gradients(dy + 4 * i, 1);
            SG_UNROLL
            for (int p = 0; p < SG_POINTS; p++)
                sg_store(points + p * point_stride, dy[p]);
            sg_store(sums + c, sg_load(sums + c) + dy[5]); // This point is the sum of the four pixels.
        }
    }
    for (int64_t c = 0; c < source->channels; c += SG_LANES)
        sg_store(bias_sums + c, sg_load(bias_sums + c) + sg_load(sums + c));
}

// u = G' u, from four vectors `step` apart to three, with the last one's sign put right.
SG_INLINE void mix_sums(sg_vec *u, int step) {
    sg_vec sum = (u[step] + u[2 * step]) * 0.5f, difference = (u[step] - u[2 * step]) * 0.5f;
    u[0] += sum, u[step] = difference, u[2 * step] = sum - u[3 * step];
}

enum { STAGED_INPUTS = 16 }; // Their taps are whole vectors, and stay in L1.

// Turns one panel of sums (inputs, columns) for each point into the kernels of dw, from `to` on.
static void store_sums(const gradient_job *job, float *to, const float *sums, int64_t inputs, int64_t columns) {
    _Alignas(64) float staged[STAGED_INPUTS * 9 * SG_TILE_COLUMNS];
    const int64_t width = sg_round_up(columns, SG_LANES);
    for (int64_t first = 0; first < inputs; first += STAGED_INPUTS) {
        const int64_t count = sg_lesser(STAGED_INPUTS, inputs - first);
        for (int64_t input = 0; input < count; input++)
            for (int64_t c = 0; c < columns; c += SG_LANES, sums += SG_LANES) {
                sg_vec u[SG_POINTS];
                SG_UNROLL
                for (int p = 0; p < SG_POINTS; p++)
                    u[p] = sg_load(sums + p * job->sum_stride);
                SG_UNROLL
                for (int i = 0; i < 4; i++)
                    mix_sums(u + i, 4);
                SG_UNROLL
                for (int i = 0; i < 3; i++)
                    mix_sums(u + 4 * i, 1);
                SG_UNROLL
                for (int tap = 0; tap < 9; tap++)
                    sg_store(staged + (input * 9 + tap) * width + c, u[tap / 3 * 4 + tap % 3]);
            }
        sg_transpose(to + first * 9, job->dw->shape[2] * 9, staged, width, count * 9, columns);
    }
}

// One block of inputs and one of outputs, summed over one part of the tiles.
static void gradient_task(const void *context, int64_t index, void *scratch) {
    const gradient_job *job = context;
    const sg_array *dw = job->dw;
    sg_place at = sg_place_at(index, sg_divide_up(dw->shape[2], INPUT_BLOCK), sg_divide_up(dw->shape[1], OUTPUT_BLOCK));
    int64_t part = at.sample, first_input = at.row * INPUT_BLOCK, first_output = at.column * OUTPUT_BLOCK;
    int64_t inputs = sg_lesser(INPUT_BLOCK, dw->shape[2] - first_input), padded_inputs = sg_round_up(inputs, SG_LANES);
    int64_t outputs = sg_lesser(OUTPUT_BLOCK, dw->shape[1] - first_output);
    float *input_points = scratch, *output_points = input_points + SG_POINTS * job->input_stride;
    float *sums = output_points + SG_POINTS * job->output_stride, bias_sums[OUTPUT_BLOCK] = {0};
    static const float zeros[INPUT_BLOCK + OUTPUT_BLOCK];

    sg_tile_source x = job->x, dy = job->dy;
    x.first_channel = first_input, x.channels = inputs, x.zeros = dy.zeros = zeros;
    sg_tiles tiles = job->tiles;
    int64_t start = sg_part_start(tiles.count, dw->shape[0], part),
            end = sg_part_start(tiles.count, dw->shape[0], part + 1);
    for (tiles.first = start; tiles.first < end; tiles.first += tiles.count) {
        tiles.count = sg_divide_up(end - tiles.first, sg_divide_up(end - tiles.first, TILE_BLOCK));
        sg_transform_inputs(input_points, job->input_stride, &x, tiles);
        sg_forecast forecast;
        forecast.count = 0;
        dy.first_channel = first_output, dy.channels = outputs;
        sg_expect_tiles(&forecast, &dy, tiles);
        sg_expect_tiles(&forecast, &x, tiles);
        for (int64_t j = 0; j < outputs; j += SG_TILE_COLUMNS) {
            dy.first_channel = first_output + j, dy.channels = sg_lesser(SG_TILE_COLUMNS, outputs - j);
            if (dy.positions)
                transform_gradients(output_points, job->output_stride, bias_sums + j, &dy, tiles, true);
            else
                transform_gradients(output_points, job->output_stride, bias_sums + j, &dy, tiles, false);
            for (int p = 0; p < SG_POINTS; p++)
                sg_multiply_panel(&(sg_panel_product){
                    .rows = sg_round_up(inputs, 2),
                    .depth = tiles.count,
                    .width = sg_panel_width(outputs, j),
                    .a = {input_points + p * job->input_stride, 1, padded_inputs},
                    .b = output_points + p * job->output_stride,
                    .c = sums + p * job->sum_stride + j * padded_inputs,
                    .accumulate = tiles.first > start,
                    .forecast = &forecast,
                });
        }
    }
    float *block = (float *)dw->data + part * dw->strides[0] + first_output * dw->strides[1] + first_input * 9;
    for (int64_t j = 0; j < outputs; j += SG_TILE_COLUMNS)
        store_sums(job, block + j * dw->strides[1], sums + j * padded_inputs, inputs,
                   sg_lesser(SG_TILE_COLUMNS, outputs - j));
    if (first_input == 0)
        memcpy((float *)job->db->data + part * dw->shape[1] + first_output, bias_sums, (size_t)outputs * sizeof(float));
}

static const char *check_gradient(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call) && sg_is_modest(call->integers, 2));
    const sg_array *dy = &call->operands[3];
    SG_REQUIRE(sg_fits_squares(dy, &call->operands[4], 1, call->integers + 2));
    SG_REQUIRE(call->operands[0].shape[0] <= sg_all_tiles(dy->shape[0], call->integers[2], call->integers[3]).count);
    return NULL;
}

static void run_gradient(const sg_call *call) {
    const sg_array *operands = call->operands, *dw = &operands[0];
    int64_t inputs = sg_round_up(sg_lesser(INPUT_BLOCK, dw->shape[2]), SG_LANES);
    int64_t outputs = sg_round_up(sg_lesser(OUTPUT_BLOCK, dw->shape[1]), SG_LANES);
    gradient_job job = {
        .dw = dw,
        .db = &operands[1],
        .x = {&operands[2], .top = call->integers[0], .left = call->integers[1]},
        .dy = {&operands[3], operands[4].data ? &operands[4] : NULL, .width = call->integers[3]},
        .tiles = sg_all_tiles(operands[3].shape[0], call->integers[2], call->integers[3]),
        .input_stride = sg_point_stride(TILE_BLOCK * inputs),
        .output_stride = sg_point_stride(TILE_BLOCK * sg_panel_width(outputs, 0)),
        .sum_stride = sg_point_stride(inputs * outputs),
    };
    int64_t tasks = dw->shape[0] * sg_divide_up(dw->shape[2], INPUT_BLOCK) * sg_divide_up(dw->shape[1], OUTPUT_BLOCK);
    size_t floats = (size_t)(SG_POINTS * (job.input_stride + job.output_stride + job.sum_stride));
    sg_parallel(call, tasks, operands[3].size * 16, floats * sizeof(float), gradient_task, &job);
}

// Gives the gradients of weight and bias for each of `parts` runs of tiles. With positions, dy is that of the maxima
// of squares of 2x2 outputs. Integers: the padding above and to the left; the height and width of dy before pooling.
const sg_kernel sg_winograd_weight_gradient_kernel = {
    .name = "winograd_weight_gradient",
    .signature =
        "out f32[parts outputs inputs 3 3] dense, out f32[parts outputs] dense, in f32[batch _ _ inputs] inner, "
        "in f32[batch height width outputs] inner, in i32[batch height width outputs] optional",
    .integers = 4,
    .check = check_gradient,
    .run = run_gradient,
};
