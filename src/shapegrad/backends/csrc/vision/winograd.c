// The forward pass, which is also the input's gradient once the weights are flipped.
#include "winograd.h"

enum {
    SMALL_BLOCK = 30,           // Tiles at a time while the weights stay in L2: a multiple of a product's tile of rows.
    LARGE_BLOCK = 60,           // Once they do not, more tiles must share each pass over them.
    CACHED_WEIGHTS = 96 * 1024, // In floats.
};

typedef struct {
    sg_tile_source x, y;
    const float *packed, *bias;
    sg_range range;
    sg_tiles tiles;
    bool weights_are_cached;
    int64_t block, blocks, tile_parts, column_parts;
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

SG_INLINE void store_outputs(const forward_job *job, const float *points, sg_tiles tiles, int64_t first,
                             int64_t columns, bool pools) {
    const sg_array *y = job->y.values;
    const int64_t down = y->strides[1], right = y->strides[2], point_stride = job->output_stride, width = job->y.width;
    const float *biases = job->bias;
    const sg_range range = job->range;
    sg_place at = sg_place_at(tiles.first, tiles.rows, tiles.columns);
    for (int64_t t = 0; t < tiles.count; t++, sg_advance(&at, tiles.rows, tiles.columns)) {
        float *corner = sg_pixel(y, at.sample, at.row << !pools, at.column << !pools) + first;
        float *positions = pools ? sg_pixel(job->y.positions, at.sample, at.row, at.column) + first : NULL;
        bool has_lower = 2 * at.row + 1 < y->shape[1], has_right = 2 * at.column + 1 < y->shape[2];
        for (int64_t c = 0; c < columns; c += SG_LANES, points += SG_LANES) {
            sg_vec square[4], bias = biases ? sg_load_partial(biases + first + c, columns - c) : sg_zero();
            transform_output(square, points, point_stride);
            SG_UNROLL
            for (int i = 0; i < 4; i++) {
                square[i] += bias;
                if (!pools && (i < 2 || has_lower) && (i % 2 == 0 || has_right))
                    sg_store_partial(corner + i / 2 * down + i % 2 * right + c, sg_clamp(square[i], range),
                                     columns - c);
            }
            if (pools)
                sg_store_maxima(corner + c, positions + c,
                                sg_square_maxima(square, 2 * (at.row * width + at.column), width), range, columns - c);
        }
    }
}

static void forward_block(const forward_job *job, const sg_tile_source *x, sg_tiles tiles, int64_t part,
                          float *scratch) {
    int64_t inputs = x->channels, outputs = job->y.channels, padded_inputs = sg_round_up(inputs, SG_LANES);
    float *input_points = scratch, *output_points = input_points + SG_POINTS * job->input_stride;
    sg_transform_inputs(input_points, job->input_stride, x, tiles);
    for (int p = 0; tiles.count % 2 && p < SG_POINTS; p++)
        memset(input_points + p * job->input_stride + tiles.count * padded_inputs, 0, (size_t)inputs * sizeof(float));

    sg_forecast forecast;
    forecast.count = 0;
    sg_expect_tiles(&forecast, x, tiles);
    if (job->column_parts == 1)
        sg_expect_tiles(&forecast, &job->y,
                        (sg_tiles){tiles.rows, tiles.columns, tiles.first - tiles.count, tiles.count});
    int64_t panels = sg_divide_up(outputs, SG_TILE_COLUMNS), end = sg_part_start(panels, job->column_parts, part + 1);
    for (int64_t panel = sg_part_start(panels, job->column_parts, part); panel < end; panel++) {
        int64_t j = panel * SG_TILE_COLUMNS, width = sg_panel_width(outputs, j),
                columns = sg_lesser(width, outputs - j);
        for (int p = 0; p < SG_POINTS; p++) {
            const float *weights = job->packed + (j * SG_POINTS + p * width) * inputs;
            if (!job->weights_are_cached) {
                forecast.count = 0;
                sg_expect_run(&forecast, weights, width * inputs, width * inputs);
            }
            sg_multiply_panel(&(sg_panel_product){
                .rows = sg_round_up(tiles.count, 2),
                .depth = inputs,
                .width = width,
                .a = {input_points + p * job->input_stride, padded_inputs, 1},
                .b = weights,
                .c = output_points + p * job->output_stride,
                .forecast = &forecast,
            });
        }
        if (job->y.positions)
            store_outputs(job, output_points, tiles, j, columns, true);
        else
            store_outputs(job, output_points, tiles, j, columns, false);
    }
}

// A run of blocks, so that each can fetch the next one's pixels.
static void forward_task(const void *context, int64_t index, void *scratch) {
    const forward_job *job = context;
    sg_tile_source x = job->x;
    x.zeros = memset((float *)scratch + SG_POINTS * (job->input_stride + job->output_stride), 0,
                     (size_t)x.channels * sizeof(float));
    int64_t part = index % job->tile_parts, end = sg_part_start(job->blocks, job->tile_parts, part + 1);
    for (int64_t block = sg_part_start(job->blocks, job->tile_parts, part); block < end; block++) {
        sg_tiles tiles = job->tiles;
        tiles.first = block * job->block, tiles.count = sg_lesser(job->block, tiles.count - tiles.first);
        forward_block(job, &x, tiles, index / job->tile_parts, scratch);
    }
}

static const char *check_forward(sg_call *call) {
    const sg_array *operands = call->operands;
    SG_REQUIRE(sg_none_empty(call) && sg_is_modest(call->integers, 2));
    SG_REQUIRE(sg_fits_squares(&operands[0], &operands[1], 1, call->integers + 2));
    SG_REQUIRE(sg_fits_squares(&operands[2], &operands[3], 1, call->integers + 4));
    SG_REQUIRE(operands[4].shape[2] == sg_packed_width(operands[0].shape[3]));
    return NULL;
}

static void run_forward(const sg_call *call) {
    const sg_array *operands = call->operands, *y = &operands[0], *x = &operands[2], *packed = &operands[4];
    const int64_t *integers = call->integers, pools = operands[1].data != NULL;
    forward_job job = {
        .y = {y, pools ? &operands[1] : NULL, .width = integers[3], .channels = y->shape[3]},
        .x = {x, operands[3].data ? &operands[3] : NULL, integers[5], integers[0], integers[1],
              .channels = x->shape[3]},
        .packed = packed->data,
        .bias = operands[5].data,
        .range = sg_range_of(call),
        .tiles = sg_all_tiles(y->shape[0], y->shape[1] << pools, y->shape[2] << pools),
        .weights_are_cached = packed->size <= CACHED_WEIGHTS,
    };
    int64_t padded_inputs = sg_round_up(x->shape[3], SG_LANES),
            work = (y->size << 2 * pools) * sg_lesser(padded_inputs / 4, 1024);
    job.blocks = sg_divide_up(job.tiles.count, job.weights_are_cached ? SMALL_BLOCK : LARGE_BLOCK);
    job.block = sg_round_up(sg_divide_up(job.tiles.count, job.blocks), 2);
    job.tile_parts = sg_task_count(job.blocks, work);
    job.column_parts = sg_lesser(sg_divide_up(sg_task_count(INT32_MAX, work), 4 * job.blocks),
                                 sg_divide_up(y->shape[3], SG_TILE_COLUMNS));
    job.input_stride = sg_point_stride(job.block * padded_inputs);
    job.output_stride = sg_point_stride(job.block * sg_panel_width(y->shape[3], 0));
    size_t floats = (size_t)(SG_POINTS * (job.input_stride + job.output_stride) + padded_inputs);
    sg_parallel(call, job.tile_parts * job.column_parts, work, floats * sizeof(float), forward_task, &job);
}

// Operands: y and x, each with positions if it is pooled by squares of 2x2; the weights; the bias.
// Integers: the padding above and to the left; the height and width of y, then of x, before pooling.
// Reals: the activation's range.
const sg_kernel sg_winograd_kernel = {
    .name = "winograd",
    .signature = "out f32[batch y_height y_width outputs] inner, out i32[batch y_height y_width outputs] optional, "
                 "in f32[batch x_height x_width inputs] inner, in i32[batch x_height x_width inputs] optional, "
                 "in f32[16 inputs _] dense, in f32[outputs] dense optional",
    .integers = 6,
    .reals = 2,
    .check = check_forward,
    .run = run_forward,
};
