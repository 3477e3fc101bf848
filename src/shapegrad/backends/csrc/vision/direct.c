// The forward pass, which is also the input's gradient once the weights are flipped.
#include "direct.h"

enum {
    LEAST_BLOCK = 24,           // With fewer pixels, the weights cannot come from memory as fast as they are used.
    PIXEL_BLOCK = 120,          // A multiple of every tile's rows, and of a pooling square's pixels.
    DEPTH_BLOCK = 512,          // This much of a panel stays in L2 beside the pixels.
    CACHED_WEIGHTS = 64 * 1024, // More floats than this leave L2 between one block and the next.
};

typedef struct {
    const sg_array *y, *positions, *windows, *packed;
    sg_finish finish;
    sg_chain chain;
    int64_t outputs, panels; // Of one group.
    int64_t block;           // The most pixels of y in one product.
    int64_t pixel_parts, column_parts;
    bool
        by_columns; // Whether neighbouring tasks, which mostly fall to one thread, share their columns or their pixels.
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
    sg_place at = sg_place_at(first, shape[1], shape[2]);
    for (; count > 0; count--, offsets += 4, sg_advance(&at, shape[1], shape[2])) {
        int64_t corner = at.sample * strides[1] + 2 * (at.row * strides[2] + at.column * strides[3]);
        offsets[0] = corner, offsets[1] = corner + strides[3];
        offsets[2] = corner + strides[2], offsets[3] = corner + strides[2] + strides[3];
    }
}

static void pool_squares(const forward_job *job, const forward_scratch *scratch, int64_t origin, int64_t first,
                         int64_t count, int64_t columns) {
    const int64_t *shape = job->y->shape, width = job->windows->shape[3], row_floats = sg_panel_width(job->outputs, 0);
    const sg_range range = job->finish.range;
    real *y = (real *)job->y->data + origin;
    int32_t *positions = (int32_t *)job->positions->data + origin;
    sg_place at = sg_place_at(first, shape[1], shape[2]);
    for (int64_t pixel = 0; pixel < count; pixel++, sg_advance(&at, shape[1], shape[2]))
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

// Multiplies the listed windows with a group's panel of outputs from `j` on.
static void multiply(const forward_job *job, forward_scratch *scratch, sg_gathered_product *product, int64_t group,
                     int64_t j) {
    const int64_t taps = sg_count(job->windows, SG_TAP_AXES), width = sg_panel_width(job->outputs, j);
    const int64_t block = sg_even_block(taps, DEPTH_BLOCK);
    const sg_finish *finish = product->finish;
    product->a = (const real *)job->windows->data + group * job->windows->strides[0];
    product->b = (const real *)job->packed->data + group * job->packed->strides[0] + j * taps;
    for (int64_t tap = 0; tap < taps; tap += block) {
        product->depth = sg_lesser(block, taps - tap);
        product->accumulate = tap > 0;
        product->finish = tap + product->depth == taps ? finish : NULL;
        if (scratch->first_listed_tap != tap)
            sg_list_offsets(scratch->a_depths, job->windows, SG_TAP_AXES, scratch->first_listed_tap = tap,
                            product->depth);
        if (job->packed->size > CACHED_WEIGHTS)
            sg_expect_run(&scratch->forecast, product->b, product->depth * width, product->depth * width);
        sg_multiply_gathered(product);
        product->b += product->depth * width;
    }
}

// Lists the offsets of `count` pixels of y and of their windows, and expects as many again.
static void list_block(const forward_job *job, forward_scratch *scratch, int64_t first, int64_t count) {
    const sg_array *y = job->y, *windows = job->windows;
    const bool pools = job->positions->data;
    sg_list_offsets(scratch->y_rows, y, 0, first, count);
    if (pools)
        list_squares(scratch->a_rows, job, first, count);
    else
        sg_list_offsets(scratch->a_rows, windows, SG_PIXEL_AXES, first, count);
    scratch->forecast.count = 0;
    if (pools && job->column_parts == 1) {
        sg_expect_following(&scratch->forecast, y->data, scratch->y_rows, count, 0, y->shape[3], y->strides[2]);
        sg_expect_following(&scratch->forecast, job->positions->data, scratch->y_rows, count, 0, y->shape[3],
                            y->strides[2]);
    }
    if (sg_count(windows, SG_TAP_AXES) >= 16)
        sg_expect_following(&scratch->forecast, windows->data, scratch->a_rows, pools ? 4 * count : count,
                            sg_window_reach(windows), windows->strides[3], windows->strides[3]);
}

// The first channel of a panel, where the panels of all groups are counted in turn.
static int64_t first_channel(const forward_job *job, int64_t panel) {
    return panel / job->panels * job->outputs + panel % job->panels * SG_TILE_COLUMNS;
}

static void forward_block(const forward_job *job, forward_scratch *scratch, int64_t first, int64_t count, int64_t part,
                          bool is_last) {
    const bool pools = job->positions->data;
    const int64_t panels = job->windows->shape[0] * job->panels;
    const int64_t start = sg_part_start(panels, job->column_parts, part),
                  end = sg_part_start(panels, job->column_parts, part + 1);
    sg_finish finish = job->finish;
    if (pools)
        finish.range = SG_WHOLE_RANGE;
    sg_gathered_product product = {
        .rows = pools ? 4 * count : count,
        .a_rows = scratch->a_rows,
        .a_depths = scratch->a_depths,
        .c_rows = pools ? scratch->c_rows : scratch->y_rows,
        .finish = &finish,
        .forecast = &scratch->forecast,
    };
    list_block(job, scratch, first, count);
    // At its last block, a task must leave alone what may be another thread's.
    const int64_t next_block = is_last ? 0 : count * job->y->strides[2];
    for (int64_t panel = start; panel < end; panel++) {
        const int64_t j = panel % job->panels * SG_TILE_COLUMNS;
        product.channel = first_channel(job, panel), product.columns = sg_lesser(SG_TILE_COLUMNS, job->outputs - j);
        product.c = pools ? scratch->unpooled : (real *)job->y->data + product.channel;
        if (!pools)
            product.c_ahead =
                panel + 1 < end ? product.columns : next_block + first_channel(job, start) - product.channel;
        multiply(job, scratch, &product, panel / job->panels, j);
        if (pools)
            pool_squares(job, scratch, product.channel, first, count, product.columns);
    }
    const int64_t channel = first_channel(job, start);
    sg_chain_pixels(&job->chain, (sg_block){first, channel, count, first_channel(job, end) - channel});
}

// A run of blocks, so that each can fetch the next one's pixels.
static void forward_task(const void *context, int64_t index, void *memory) {
    const forward_job *job = context;
    forward_scratch *scratch = memory;
    scratch->first_listed_tap = -1;
    for (int64_t row = 0; job->positions->data && row < PIXEL_BLOCK; row++)
        scratch->c_rows[row] = row * sg_panel_width(job->outputs, 0);
    const int64_t pixels = sg_count(job->y, 0);
    const int64_t part = job->by_columns ? index % job->pixel_parts : index / job->column_parts;
    const int64_t column_part = job->by_columns ? index / job->pixel_parts : index % job->column_parts;
    const int64_t end = sg_part_start(pixels, job->pixel_parts, part + 1);
    for (int64_t first = sg_part_start(pixels, job->pixel_parts, part), count; first < end; first += count) {
        count = sg_lesser(sg_round_up(sg_even_block(end - first, job->block), SG_TILE_ROWS), end - first);
        forward_block(job, scratch, first, count, column_part, first + count == end);
    }
}

// What a thread computes is in its own cache, and is slow for another to get. So each keeps to the same pixels from
// layer to layer, unless the weights are much more than the images.
static void share_out(forward_job *job, int64_t work) {
    const int64_t pixels = sg_count(job->y, 0), threads = sg_thread_count(), groups = job->windows->shape[0];
    const int64_t tasks = sg_few_tasks(work, 4);
    const int64_t images = job->y->size + pixels * groups * job->windows->shape[6];
    job->by_columns = job->packed->size > 16 * images || pixels < LEAST_BLOCK * threads;
    job->pixel_parts = sg_lesser(sg_divide_up(pixels, job->block), tasks);
    if (!job->by_columns)
        job->pixel_parts = sg_round_up(job->pixel_parts, threads);
    job->column_parts = sg_lesser(sg_divide_up(tasks, 2 * job->pixel_parts), groups * job->panels);
}

static const char *check_forward(sg_call *call) {
    const sg_array *y = &call->operands[0], *windows = &call->operands[2], *packed = &call->operands[3];
    SG_REQUIRE_OK(sg_check_finish(call, 4, 0));
    SG_REQUIRE(sg_fits_squares(y, &call->operands[1], 1, windows->shape + 2));
    SG_REQUIRE(!(call->operands[1].data && call->operands[6].data) && y->shape[3] % windows->shape[0] == 0);
    SG_REQUIRE(packed->shape[1] == sg_count(windows, SG_TAP_AXES));
    SG_REQUIRE(packed->shape[2] == sg_packed_width(y->shape[3] / windows->shape[0]));
    return NULL;
}

static void run_forward(const sg_call *call) {
    const sg_array *operands = call->operands, *y = &operands[0];
    const int64_t groups = operands[2].shape[0];
    forward_job job = {.y = y,
                       .positions = &operands[1],
                       .windows = &operands[2],
                       .packed = &operands[3],
                       .finish = sg_read_finish(call, 4),
                       .chain = sg_read_finishing_chain(call, 4, 0),
                       .outputs = y->shape[3] / groups};
    int64_t work = sg_direct_work(job.windows, job.outputs) + y->size;
    job.panels = sg_divide_up(job.outputs, SG_TILE_COLUMNS);
    job.block = job.positions->data ? PIXEL_BLOCK / 4 : PIXEL_BLOCK;
    share_out(&job, work);
    sg_parallel(call, job.pixel_parts * job.column_parts, work, sizeof(forward_scratch), forward_task, &job);
}

// With positions, y is the maximum of each square of 2x2 outputs, which are finished but for the clamp and the chain.
const sg_kernel sg_conv_kernel = {
    .name = "conv",
    .signature = "out real[batch height width channels] inner, out i32[batch height width channels] optional, "
                 "in real[groups batch _ _ _ _ _], in real[groups _ _] dense, " SG_FINISH_OPERANDS,
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_forward,
    .run = run_forward,
};
