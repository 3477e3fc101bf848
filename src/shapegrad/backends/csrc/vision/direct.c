// Convolution as a product of the image's windows, read in place, with the weights.
//
// `windows` is a view (groups, batch, height, width, kernel height, kernel width, inputs) of a padded image. Stride and
// dilation are in its strides, so the runtime has already checked that every window lies inside the image.
#include "panel.h"

enum { PIXEL_AXES = 1, TAP_AXES = 4 };

enum {
    PIXEL_BLOCK = 120,   // A multiple of every tile's rows.
    DEPTH_BLOCK = 512,   // This much of a panel stays in L2 beside the pixels.
    TAP_BLOCK = 600,     // Rows of the weight gradient that one task sums, in L2.
    GRADIENT_DEPTH = 96, // This many pixels of a panel of dy stay in L1.
    ENOUGH_TASKS = 32,
};

static int64_t pixel_count(const sg_array *windows) { return windows->shape[1] * windows->shape[2] * windows->shape[3]; }
static int64_t tap_count(const sg_array *windows) { return windows->shape[4] * windows->shape[5] * windows->shape[6]; }

// Cuts `total` into the fewest equal blocks of at most `limit`, and returns their size.
static int64_t even_block(int64_t total, int64_t limit) { return sg_divide_up(total, sg_divide_up(total, limit)); }

typedef struct {
    const sg_array *y, *windows, *packed, *bias;
    sg_range range;
    int64_t pixel_blocks, column_parts;
} forward_job;

typedef struct {
    int64_t a_rows[PIXEL_BLOCK], c_rows[PIXEL_BLOCK], a_depths[DEPTH_BLOCK];
} forward_scratch;

static void forward_task(const void *context, int64_t index, void *memory) {
    const forward_job *job = context;
    forward_scratch *scratch = memory;
    const sg_array *y = job->y, *windows = job->windows;
    int64_t groups = y->shape[0], outputs = y->shape[4], taps = tap_count(windows);
    int64_t group = index % groups, part = index / groups / job->pixel_blocks;
    int64_t first_pixel = index / groups % job->pixel_blocks * PIXEL_BLOCK;
    int64_t pixels = sg_lesser(PIXEL_BLOCK, pixel_count(windows) - first_pixel);
    int64_t panels = sg_divide_up(outputs, SG_TILE_COLUMNS), block = even_block(taps, DEPTH_BLOCK);
    const float *packed = (const float *)job->packed->data + group * job->packed->strides[0];
    const float *bias = job->bias->data ? (const float *)job->bias->data + group * outputs : NULL;

    sg_list_offsets(scratch->a_rows, windows, PIXEL_AXES, first_pixel, pixels);
    sg_list_offsets(scratch->c_rows, y, PIXEL_AXES, first_pixel, pixels);
    for (int64_t tap = 0; tap < taps; tap += block) {
        int64_t depth = sg_lesser(block, taps - tap);
        sg_list_offsets(scratch->a_depths, windows, TAP_AXES, tap, depth);
        int64_t end = sg_part_start(panels, job->column_parts, part + 1) * SG_TILE_COLUMNS;
        for (int64_t j = sg_part_start(panels, job->column_parts, part) * SG_TILE_COLUMNS; j < end; j += SG_TILE_COLUMNS)
            sg_multiply_gathered(&(sg_gathered_product){
                .rows = pixels,
                .depth = depth,
                .columns = sg_lesser(SG_TILE_COLUMNS, outputs - j),
                .a = (const float *)windows->data + group * windows->strides[0],
                .a_rows = scratch->a_rows,
                .a_depths = scratch->a_depths,
                .b = packed + j * taps + tap * sg_panel_width(outputs, j),
                .c = (float *)y->data + group * y->strides[0] + j,
                .c_rows = scratch->c_rows,
                .bias = bias && tap == 0 ? bias + j : NULL,
                .accumulate = tap > 0,
                .range = tap + depth == taps ? job->range : SG_WHOLE_RANGE,
            });
    }
}

static const char *check_forward(sg_call *call) {
    const sg_array *y = &call->operands[0], *windows = &call->operands[1], *packed = &call->operands[2];
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(packed->shape[1] == tap_count(windows) && packed->shape[2] == sg_packed_width(y->shape[4]));
    return NULL;
}

static void run_forward(const sg_call *call) {
    const sg_array *y = &call->operands[0], *windows = &call->operands[1];
    forward_job job = {y, windows, &call->operands[2], &call->operands[3], sg_range_of(call), 0, 0};
    job.pixel_blocks = sg_divide_up(pixel_count(windows), PIXEL_BLOCK);
    int64_t blocks = y->shape[0] * job.pixel_blocks;
    job.column_parts = sg_lesser(sg_divide_up(ENOUGH_TASKS, blocks), sg_divide_up(y->shape[4], SG_TILE_COLUMNS));
    sg_parallel(call, blocks * job.column_parts, y->size + windows->size / 16 * sg_lesser(y->shape[4], 1024),
                sizeof(forward_scratch), forward_task, &job);
}

const sg_kernel sg_conv_kernel = {
    .name = "conv",
    .signature = "out f32[groups batch height width outputs] inner, in f32[groups batch height width _ _ _], "
                 "in f32[groups _ _] dense, in f32[groups outputs] dense optional",
    .reals = 2,
    .check = check_forward,
    .run = run_forward,
};

typedef struct {
    float panel[GRADIENT_DEPTH * SG_TILE_COLUMNS], column_sums[SG_TILE_COLUMNS];
    int64_t a_rows[TAP_BLOCK], c_rows[TAP_BLOCK], a_depths[GRADIENT_DEPTH], dy_rows[GRADIENT_DEPTH];
} gradient_scratch;

// Copies `pixels` rows of dy into the panel, and adds them to the column sums.
static void pack_gradient(gradient_scratch *scratch, const float *dy, int64_t pixels, int64_t columns) {
    int64_t width = sg_round_up(columns, SG_LANES);
    sg_vec sums[SG_TILE_VECTORS] = {0};
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        const float *row = dy + scratch->dy_rows[pixel];
        SG_UNROLL
        for (int j = 0; j < SG_TILE_VECTORS; j++)
            if (j * SG_LANES < columns) {
                sg_vec value = sg_load_partial(row + j * SG_LANES, columns - j * SG_LANES);
                sg_store(scratch->panel + pixel * width + j * SG_LANES, value);
                sums[j] += value;
            }
    }
    SG_UNROLL
    for (int j = 0; j < SG_TILE_VECTORS; j++)
        sg_store(scratch->column_sums + j * SG_LANES, sg_load(scratch->column_sums + j * SG_LANES) + sums[j]);
}

// One block of taps and one panel of outputs, summed over one part of the pixels.
static void gradient_task(const void *context, int64_t index, void *memory) {
    const sg_array *operands = context, *dw = &operands[0], *db = &operands[1], *windows = &operands[2], *dy = &operands[3];
    gradient_scratch *scratch = memory;
    int64_t parts = dw->shape[0], groups = dw->shape[1], outputs = dw->shape[5];
    int64_t taps = tap_count(windows), block = even_block(taps, TAP_BLOCK), panels = sg_divide_up(outputs, SG_TILE_COLUMNS);
    sg_place at = sg_place_at(index, sg_divide_up(taps, block), panels);
    int64_t part = at.sample / groups, group = at.sample % groups, tap = at.row * block, j = at.column * SG_TILE_COLUMNS;
    sg_gathered_product product = {
        .rows = sg_lesser(block, taps - tap),
        .columns = sg_lesser(SG_TILE_COLUMNS, outputs - j),
        .a = (const float *)windows->data + group * windows->strides[0],
        .a_rows = scratch->a_rows,
        .a_depths = scratch->a_depths,
        .b = scratch->panel,
        .c = (float *)dw->data + part * dw->strides[0] + group * dw->strides[1] + j,
        .c_rows = scratch->c_rows,
        .range = SG_WHOLE_RANGE,
    };
    sg_list_offsets(scratch->a_rows, windows, TAP_AXES, tap, product.rows);
    sg_list_offsets(scratch->c_rows, dw, 2, tap, product.rows);
    memset(scratch->column_sums, 0, sizeof scratch->column_sums);

    int64_t end = sg_part_start(pixel_count(windows), parts, part + 1);
    for (int64_t pixel = sg_part_start(pixel_count(windows), parts, part); pixel < end; pixel += product.depth) {
        product.depth = even_block(end - pixel, GRADIENT_DEPTH);
        sg_list_offsets(scratch->a_depths, windows, PIXEL_AXES, pixel, product.depth);
        sg_list_offsets(scratch->dy_rows, dy, PIXEL_AXES, pixel, product.depth);
        pack_gradient(scratch, (const float *)dy->data + group * dy->strides[0] + j, product.depth, product.columns);
        sg_multiply_gathered(&product);
        product.accumulate = true;
    }
    if (tap == 0)
        memcpy((float *)db->data + at.sample * outputs + j, scratch->column_sums, (size_t)product.columns * sizeof(float));
}

static const char *check_gradient(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(call->operands[0].shape[0] <= pixel_count(&call->operands[2]));
    return NULL;
}

static void run_gradient(const sg_call *call) {
    const sg_array *dw = &call->operands[0], *windows = &call->operands[2];
    int64_t taps = tap_count(windows), outputs = dw->shape[5];
    int64_t blocks = sg_divide_up(taps, even_block(taps, TAP_BLOCK)) * sg_divide_up(outputs, SG_TILE_COLUMNS);
    sg_parallel(call, dw->shape[0] * dw->shape[1] * blocks, call->operands[3].size + windows->size / 16 * sg_lesser(outputs, 1024),
                sizeof(gradient_scratch), gradient_task, call->operands);
}

// Gives the gradients of weight and bias for each of `parts` runs of pixels.
const sg_kernel sg_conv_weight_gradient_kernel = {
    .name = "conv_weight_gradient",
    .signature = "out f32[parts groups rows columns inputs outputs] inner, out f32[parts groups outputs] dense, "
                 "in f32[groups batch height width rows columns inputs], in f32[groups batch height width outputs] inner",
    .check = check_gradient,
    .run = run_gradient,
};
