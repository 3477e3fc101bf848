// The forward pass, which is also the input's gradient once the weights are flipped.
#include "winograd.h"

enum {
    SMALL_BLOCK = 30,           // Tiles at a time while the weights stay in L2: a multiple of a product's tile of rows.
    LARGE_BLOCK = 60,           // Once they do not, more tiles must share each pass over them.
    CACHED_WEIGHTS = 96 * 1024, // In floats.
    // Weights that come unpacked are transformed a slice of inputs at a time, for each block. That slice and the
    // block's sums stay in L2.
    UNPACKED_BLOCK = 132,
    UNPACKED_SLICE = 32,
};

typedef struct {
    sg_tile_source x, y;
    const sg_array *weight;
    const float *packed;
    sg_finish finish;
    sg_chain chain;
    sg_tiles tiles;
    bool weights_are_cached;
    int64_t block, blocks, tile_parts, column_parts;
    int64_t slice;                                      // The inputs in one product.
    int64_t input_stride, output_stride, weight_stride; // Between points, in scratch.
} forward_job;

// Each holds 16 points, and the inputs do so for each slice.
typedef struct {
    float *inputs, *outputs, *weights, *zeros;
} forward_scratch;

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
    const int64_t point_stride = job->output_stride, width = job->y.width;
    sg_finish finish = job->finish;
    if (pools)
        finish.range = SG_WHOLE_RANGE;
    sg_place at = sg_place_at(tiles.first, tiles.rows, tiles.columns);
    for (int64_t t = 0; t < tiles.count; t++, sg_advance(&at, tiles.rows, tiles.columns)) {
        float *values = y->data, *positions = pools ? job->y.positions->data : NULL;
        // A pixel outside the image takes the place of its neighbour, which then overwrites it.
        const int64_t corner = sg_pixel(y, at.sample, at.row << !pools, at.column << !pools) - values;
        const int64_t down = 2 * at.row + 1 < y->shape[1] ? y->strides[1] : 0;
        const int64_t right = 2 * at.column + 1 < y->shape[2] ? y->strides[2] : 0;
        const int64_t offsets[4] = {corner, corner + right, corner + down, corner + down + right};
        for (int64_t c = first; c < first + columns; c += SG_LANES, points += SG_LANES) {
            const int64_t lanes = first + columns - c;
            sg_vec square[4];
            transform_output(square, points, point_stride);
            sg_finish_sums(&finish, square, 4, offsets, c, lanes);
            if (pools) {
                sg_maxima best = sg_square_maxima(square, 2 * (at.row * width + at.column), width);
                sg_store_maxima(values + corner + c, positions + corner + c, best, job->finish.range, lanes);
            } else {
                SG_UNROLL
                for (int i = 3; i >= 0; i--)
                    sg_store_partial(values + offsets[i] + c, square[i], lanes);
            }
        }
    }
}

static void transform_slices(const forward_job *job, const forward_scratch *scratch, sg_tiles tiles) {
    sg_tile_source x = job->x;
    x.zeros = scratch->zeros;
    for (float *points = scratch->inputs; x.first_channel < job->x.channels; x.first_channel += job->slice) {
        x.channels = sg_lesser(job->slice, job->x.channels - x.first_channel);
        sg_transform_inputs(points, job->input_stride, &x, tiles);
        for (int p = 0; p < SG_POINTS; p++, points += job->input_stride)
            if (tiles.count % 2)
                memset(points + tiles.count * sg_round_up(x.channels, SG_LANES), 0, (size_t)x.channels * sizeof(float));
    }
}

// Sums the points of the panel of outputs from `j` on.
static void multiply_points(const forward_job *job, const forward_scratch *scratch, int64_t tiles, int64_t j,
                            sg_forecast *forecast) {
    const int64_t inputs = job->x.channels, width = sg_panel_width(job->y.channels, j);
    const int64_t weight_stride = job->packed ? inputs * width : job->weight_stride;
    const float *weights = job->packed ? job->packed + j * SG_POINTS * inputs : scratch->weights;
    sg_panel_product product = {
        .rows = sg_round_up(tiles, 2), .width = width, .a = {scratch->inputs, 0, 1}, .forecast = forecast};
    for (int64_t first = 0; first < inputs; first += job->slice, product.resumes = true) {
        product.depth = sg_lesser(job->slice, inputs - first);
        product.a.row_stride = sg_round_up(product.depth, SG_LANES);
        if (!job->packed)
            sg_transform_weights(scratch->weights, weight_stride, job->weight, first, product.depth, j);
        for (int p = 0; p < SG_POINTS; p++, product.a.data += job->input_stride) {
            product.b = weights + p * weight_stride, product.c = scratch->outputs + p * job->output_stride;
            if (!job->weights_are_cached) {
                forecast->count = 0;
                if (job->packed)
                    sg_expect_run(forecast, product.b, weight_stride, weight_stride);
                else
                    sg_expect_run(forecast, product.a.data, job->input_stride, job->input_stride);
            }
            sg_multiply_panel(&product);
        }
    }
}

// Runs the chain on some channels of the pixels that these tiles made.
static void chain_tiles(const forward_job *job, sg_tiles tiles, int64_t first_channel, int64_t end_channel) {
    const int64_t *shape = job->y.values->shape, side = job->y.positions ? 1 : 2;
    for (int64_t tile = tiles.first, run; tile < tiles.first + tiles.count; tile += run) {
        sg_place at = sg_place_at(tile, tiles.rows, tiles.columns);
        run = sg_lesser(tiles.columns - at.column, tiles.first + tiles.count - tile);
        int64_t left = side * at.column, pixels = sg_lesser(side * run, shape[2] - left);
        for (int64_t row = side * at.row; row < sg_lesser(side * (at.row + 1), shape[1]); row++)
            sg_chain_pixels(&job->chain, (sg_block){(at.sample * shape[1] + row) * shape[2] + left, first_channel,
                                                    pixels, end_channel - first_channel});
    }
}

static void forward_block(const forward_job *job, const forward_scratch *scratch, sg_tiles tiles, int64_t part) {
    transform_slices(job, scratch, tiles);
    sg_forecast forecast;
    forecast.count = 0;
    sg_expect_tiles(&forecast, &job->x, tiles);
    if (job->column_parts == 1)
        sg_expect_tiles(&forecast, &job->y,
                        (sg_tiles){tiles.rows, tiles.columns, tiles.first - tiles.count, tiles.count});
    const int64_t outputs = job->y.channels, panels = sg_divide_up(outputs, SG_TILE_COLUMNS);
    const int64_t start = sg_part_start(panels, job->column_parts, part),
                  end = sg_part_start(panels, job->column_parts, part + 1);
    for (int64_t panel = start; panel < end; panel++) {
        int64_t j = panel * SG_TILE_COLUMNS, columns = sg_lesser(SG_TILE_COLUMNS, outputs - j);
        multiply_points(job, scratch, tiles.count, j, &forecast);
        if (job->y.positions)
            store_outputs(job, scratch->outputs, tiles, j, columns, true);
        else
            store_outputs(job, scratch->outputs, tiles, j, columns, false);
    }
    if (job->chain.operands)
        chain_tiles(job, tiles, start * SG_TILE_COLUMNS, sg_lesser(end * SG_TILE_COLUMNS, outputs));
}

static int64_t input_floats(const forward_job *job) {
    return sg_divide_up(job->x.channels, job->slice) * SG_POINTS * job->input_stride;
}

// A run of blocks, so that each can fetch the next one's pixels.
static void forward_task(const void *context, int64_t index, void *memory) {
    const forward_job *job = context;
    forward_scratch scratch = {.inputs = memory, .outputs = (float *)memory + input_floats(job)};
    scratch.weights = scratch.outputs + SG_POINTS * job->output_stride;
    scratch.zeros = memset(scratch.weights + SG_POINTS * job->weight_stride, 0, (size_t)job->slice * sizeof(float));
    int64_t part = index % job->tile_parts, end = sg_part_start(job->blocks, job->tile_parts, part + 1);
    for (int64_t block = sg_part_start(job->blocks, job->tile_parts, part); block < end; block++) {
        sg_tiles tiles = job->tiles;
        tiles.first = block * job->block, tiles.count = sg_lesser(job->block, tiles.count - tiles.first);
        forward_block(job, &scratch, tiles, index / job->tile_parts);
    }
}

static const char *check_forward(sg_call *call) {
    const sg_array *operands = call->operands;
    SG_REQUIRE_OK(sg_check_finish(call, 6, 6));
    SG_REQUIRE(sg_is_modest(call->integers, 2) && !(operands[1].data && operands[8].data));
    SG_REQUIRE(sg_fits_squares(&operands[0], &operands[1], 1, call->integers + 2));
    SG_REQUIRE(sg_fits_squares(&operands[2], &operands[3], 1, call->integers + 4));
    SG_REQUIRE(!operands[5].data || operands[5].shape[2] == sg_packed_width(operands[0].shape[3]));
    return NULL;
}

static void run_forward(const sg_call *call) {
    const sg_array *operands = call->operands, *y = &operands[0], *x = &operands[2], *packed = &operands[5];
    const int64_t *integers = call->integers, pools = operands[1].data != NULL;
    forward_job job = {
        .y = {y, pools ? &operands[1] : NULL, .width = integers[3], .channels = y->shape[3]},
        .x = {x, operands[3].data ? &operands[3] : NULL, integers[5], integers[0], integers[1],
              .channels = x->shape[3]},
        .weight = &operands[4],
        .packed = packed->data,
        .finish = sg_read_finish(call, 6),
        .chain = sg_read_finishing_chain(call, 6, 6),
        .tiles = sg_all_tiles(y->shape[0], y->shape[1] << pools, y->shape[2] << pools),
        .weights_are_cached = packed->data && packed->size <= CACHED_WEIGHTS,
        .slice = packed->data ? x->shape[3] : UNPACKED_SLICE,
    };
    const int64_t work = (y->size << 2 * pools) * sg_lesser(sg_round_up(x->shape[3], SG_LANES) / 4, 1024);
    const int64_t width = sg_panel_width(y->shape[3], 0);
    job.blocks = sg_divide_up(job.tiles.count, !job.packed              ? UNPACKED_BLOCK
                                               : job.weights_are_cached ? SMALL_BLOCK
                                                                        : LARGE_BLOCK);
    job.block = sg_round_up(sg_divide_up(job.tiles.count, job.blocks), 2);
    job.blocks = sg_divide_up(job.tiles.count, job.block);
    job.tile_parts = sg_task_count(job.blocks, work);
    // Each column part transforms the pixels again, so there are no more than the threads need.
    job.column_parts =
        sg_lesser(sg_divide_up(sg_few_tasks(work, 2), job.blocks), sg_divide_up(y->shape[3], SG_TILE_COLUMNS));
    job.input_stride = sg_point_stride(job.block * sg_round_up(job.slice, SG_LANES));
    job.output_stride = sg_point_stride(job.block * width);
    job.weight_stride = job.packed ? 0 : sg_point_stride(job.slice * width);
    size_t floats = (size_t)(input_floats(&job) + SG_POINTS * (job.output_stride + job.weight_stride) + job.slice);
    sg_parallel(call, job.tile_parts * job.column_parts, work, floats * sizeof(float), forward_task, &job);
}

// Operands: y and x, each with positions if it is pooled by squares of 2x2; the weights, and perhaps the same
// from `winograd_pack`; the finish, which comes before pooling but for its clamp and its chain.
// Integers: the padding above and to the left; the height and width of y, then of x, before pooling.
const sg_kernel sg_winograd_kernel = {
    .name = "winograd",
    .signature = "out f32[batch height width channels] inner, out i32[batch height width channels] optional, "
                 "in f32[batch x_height x_width inputs] inner, in i32[batch x_height x_width inputs] optional, "
                 "in f32[3 3 inputs channels], in f32[16 inputs _] dense optional, " SG_FINISH_OPERANDS,
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_forward,
    .run = run_forward,
};
