// The forward pass, which is also the input's gradient once the weights are flipped.
#include "direct.h"

enum {
    PIXEL_BLOCK = 120,          // A multiple of every tile's rows, and of a pooling square's pixels.
    DEPTH_BLOCK = 512,          // This much of a panel stays in L2 beside the pixels.
    CACHED_WEIGHTS = 64 * 1024, // More floats than this leave L2 between one block and the next.
};

typedef struct {
    const sg_array *y, *positions, *windows, *packed, *bias;
    sg_range range;
    int64_t block, blocks; // The pixels of y in one product, and how many such there are.
    int64_t pixel_parts, column_parts;
} forward_job;

typedef struct {
    real unpooled[PIXEL_BLOCK * SG_TILE_COLUMNS];
    int64_t a_rows[PIXEL_BLOCK], c_rows[PIXEL_BLOCK], y_rows[PIXEL_BLOCK], a_depths[DEPTH_BLOCK];
    int64_t first_listed_tap;
    sg_forecast forecast;
} forward_scratch;

// Lists the four windows under each of `count` pooled pixels.
static void list_squares(int64_t *offsets, const forward_job *job, int64_t first, int64_t count) {
    const int64_t *shape = job->y->shape, *strides = job->windows->strides;
    sg_place at = sg_place_at(first, shape[2], shape[3]);
    for (; count > 0; count--, offsets += 4, sg_advance(&at, shape[2], shape[3])) {
        int64_t corner = at.sample * strides[1] + 2 * (at.row * strides[2] + at.column * strides[3]);
        offsets[0] = corner, offsets[1] = corner + strides[3];
        offsets[2] = corner + strides[2], offsets[3] = corner + strides[2] + strides[3];
    }
}

static void pool_squares(const forward_job *job, const forward_scratch *scratch, int64_t origin, int64_t first,
                         int64_t count, int64_t columns) {
    const int64_t *shape = job->y->shape, width = job->windows->shape[3], row_floats = sg_panel_width(shape[4], 0);
    const sg_range range = job->range;
    real *y = (real *)job->y->data + origin;
    int32_t *positions = (int32_t *)job->positions->data + origin;
    sg_place at = sg_place_at(first, shape[2], shape[3]);
    for (int64_t pixel = 0; pixel < count; pixel++, sg_advance(&at, shape[2], shape[3]))
        for (int64_t c = 0; c < columns; c += SG_LANES) {
            sg_vec square[4];
            SG_UNROLL
            for (int i = 0; i < 4; i++)
                square[i] = sg_load(scratch->unpooled + (4 * pixel + i) * row_floats + c);
            sg_maxima best = sg_square_maxima(square, 2 * (at.row * width + at.column), width);
            int64_t offset = scratch->y_rows[pixel] + c;
            sg_store_maxima(y + offset, positions + offset, best, range, columns - c);
        }
}

// Multiplies the listed windows with the panel of outputs from `j` on.
static void multiply(const forward_job *job, forward_scratch *scratch, sg_gathered_product product, int64_t group,
                     int64_t j) {
    const int64_t taps = sg_count(job->windows, SG_TAP_AXES), outputs = job->y->shape[4],
                  width = sg_panel_width(outputs, j);
    const int64_t block = sg_even_block(taps, DEPTH_BLOCK);
    const sg_range range = product.range;
    product.b = (const real *)job->packed->data + group * job->packed->strides[0] + j * taps;
    product.bias = job->bias->data ? (const real *)job->bias->data + group * outputs + j : NULL;
    for (int64_t tap = 0; tap < taps; tap += block) {
        product.depth = sg_lesser(block, taps - tap);
        product.range = tap + product.depth == taps ? range : SG_WHOLE_RANGE;
        if (scratch->first_listed_tap != tap)
            sg_list_offsets(scratch->a_depths, job->windows, SG_TAP_AXES, scratch->first_listed_tap = tap,
                            product.depth);
        if (job->packed->size > CACHED_WEIGHTS)
            sg_expect_run(&scratch->forecast, product.b, product.depth * width, product.depth * width);
        sg_multiply_gathered(&product);
        product.b += product.depth * width, product.bias = NULL, product.accumulate = true;
    }
}

static void forward_block(const forward_job *job, forward_scratch *scratch, int64_t first, int64_t group,
                          int64_t part) {
    const sg_array *y = job->y, *windows = job->windows;
    const bool pools = job->positions->data;
    int64_t count = sg_lesser(job->block, sg_count(y, SG_PIXEL_AXES) - first), outputs = y->shape[4];
    sg_gathered_product product = {
        .rows = pools ? 4 * count : count,
        .a = (const real *)windows->data + group * windows->strides[0],
        .a_rows = scratch->a_rows,
        .a_depths = scratch->a_depths,
        .c_rows = pools ? scratch->c_rows : scratch->y_rows,
        .range = pools ? SG_WHOLE_RANGE : job->range,
        .forecast = &scratch->forecast,
    };
    if (group == 0) {
        sg_list_offsets(scratch->y_rows, y, SG_PIXEL_AXES, first, count);
        if (pools)
            list_squares(scratch->a_rows, job, first, count);
        else
            sg_list_offsets(scratch->a_rows, windows, SG_PIXEL_AXES, first, count);
        scratch->forecast.count = 0;
        if (job->column_parts == 1) {
            sg_expect_following(&scratch->forecast, y->data, scratch->y_rows, count, 0, y->shape[0] * outputs,
                                y->strides[3]);
            if (pools)
                sg_expect_following(&scratch->forecast, job->positions->data, scratch->y_rows, count, 0,
                                    y->shape[0] * outputs, y->strides[3]);
        }
        if (sg_count(windows, SG_TAP_AXES) >= 16)
            sg_expect_following(&scratch->forecast, windows->data, scratch->a_rows, product.rows,
                                sg_window_reach(windows), windows->strides[3], windows->strides[3]);
    }
    int64_t panels = sg_divide_up(outputs, SG_TILE_COLUMNS), end = sg_part_start(panels, job->column_parts, part + 1);
    for (int64_t panel = sg_part_start(panels, job->column_parts, part); panel < end; panel++) {
        int64_t j = panel * SG_TILE_COLUMNS, origin = group * y->strides[0] + j;
        product.columns = sg_lesser(SG_TILE_COLUMNS, outputs - j);
        product.c = pools ? scratch->unpooled : (real *)y->data + origin;
        multiply(job, scratch, product, group, j);
        if (pools)
            pool_squares(job, scratch, origin, first, count, product.columns);
    }
}

// A run of blocks, so that each can fetch the next one's pixels.
static void forward_task(const void *context, int64_t index, void *memory) {
    const forward_job *job = context;
    forward_scratch *scratch = memory;
    scratch->first_listed_tap = -1;
    for (int64_t row = 0; job->positions->data && row < PIXEL_BLOCK; row++)
        scratch->c_rows[row] = row * sg_panel_width(job->y->shape[4], 0);
    int64_t part = index % job->pixel_parts, end = sg_part_start(job->blocks, job->pixel_parts, part + 1);
    for (int64_t block = sg_part_start(job->blocks, job->pixel_parts, part); block < end; block++)
        for (int64_t group = 0; group < job->y->shape[0]; group++)
            forward_block(job, scratch, block * job->block, group, index / job->pixel_parts);
}

static const char *check_forward(sg_call *call) {
    const sg_array *y = &call->operands[0], *windows = &call->operands[2], *packed = &call->operands[3];
    SG_REQUIRE(sg_none_empty(call) && sg_fits_squares(y, &call->operands[1], 2, windows->shape + 2));
    SG_REQUIRE(packed->shape[1] == sg_count(windows, SG_TAP_AXES) && packed->shape[2] == sg_packed_width(y->shape[4]));
    return NULL;
}

static void run_forward(const sg_call *call) {
    const sg_array *operands = call->operands, *y = &operands[0];
    forward_job job = {.y = y,
                       .positions = &operands[1],
                       .windows = &operands[2],
                       .packed = &operands[3],
                       .bias = &operands[4],
                       .range = sg_range_of(call)};
    int64_t work = sg_direct_work(job.windows, y->shape[4]) + y->size;
    job.block = job.positions->data ? PIXEL_BLOCK / 4 : PIXEL_BLOCK;
    job.blocks = sg_divide_up(sg_count(y, SG_PIXEL_AXES), job.block);
    job.pixel_parts = sg_task_count(job.blocks, work);
    job.column_parts = sg_lesser(sg_divide_up(sg_task_count(INT32_MAX, work), 2 * job.blocks),
                                 sg_divide_up(y->shape[4], SG_TILE_COLUMNS));
    sg_parallel(call, job.pixel_parts * job.column_parts, work, sizeof(forward_scratch), forward_task, &job);
}

// With positions, y is the maximum of each square of 2x2 outputs. Reals: the activation's range.
const sg_kernel sg_conv_kernel = {
    .name = "conv",
    .signature =
        "out real[groups batch height width outputs] inner, out i32[groups batch height width outputs] optional, "
        "in real[groups batch _ _ _ _ _], in real[groups _ _] dense, in real[groups outputs] dense optional",
    .reals = 2,
    .check = check_forward,
    .run = run_forward,
};
