// The weight's gradient: the same product, with the taps as its rows and the pixels as its depth.
#include "direct.h"

enum {
    TAP_BLOCK = 600,  // Rows of the gradient that one task sums, in L2.
    PIXEL_BLOCK = 96, // This many pixels of a panel of dy stay in L1.
};

typedef struct {
    const sg_array *dw, *db, *windows, *dy, *positions;
} gradient_job;

typedef struct {
    real panel[PIXEL_BLOCK * SG_TILE_COLUMNS], column_sums[SG_TILE_COLUMNS];
    real sums[TAP_BLOCK * SG_TILE_COLUMNS];
    int64_t a_rows[TAP_BLOCK], c_rows[TAP_BLOCK], a_depths[PIXEL_BLOCK], dy_rows[PIXEL_BLOCK];
    int32_t places[PIXEL_BLOCK]; // Of each pixel in its image, where dy is pooled.
    sg_forecast forecast;
} gradient_scratch;

// Lists the pooled pixel over each of `count` pixels. An odd last row or column is under none, and so matches none.
static void list_pooled(gradient_scratch *scratch, const gradient_job *job, int64_t first, int64_t count) {
    const int64_t height = job->windows->shape[2], width = job->windows->shape[3], *strides = job->dy->strides;
    const int64_t last_row = job->dy->shape[2] - 1, last_column = job->dy->shape[3] - 1;
    sg_place at = sg_place_at(first, height, width);
    for (int64_t i = 0; i < count; sg_advance(&at, height, width)) {
        int64_t row = at.sample * strides[1] + sg_lesser(at.row >> 1, last_row) * strides[2], step = strides[3];
        for (; i < count && at.column < width; i++, at.column++) {
            scratch->dy_rows[i] = row + sg_lesser(at.column >> 1, last_column) * step;
            scratch->places[i] = (int32_t)(at.row * width + at.column);
        }
        at.column--;
    }
}

// Copies the listed pixels of dy into the panel, and adds them to the column sums.
SG_INLINE void pack_gradient(gradient_scratch *scratch, const real *dy, const int32_t *positions, int64_t pixels,
                             int64_t columns) {
    int64_t width = sg_round_up(columns, SG_LANES);
    sg_vec sums[SG_TILE_VECTORS] = {0};
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        int64_t offset = scratch->dy_rows[pixel], place = positions ? scratch->places[pixel] : 0;
        SG_UNROLL
        for (int j = 0; j < SG_TILE_VECTORS; j++) {
            int64_t c = j * SG_LANES;
            if (c >= columns)
                break;
            sg_vec value = positions ? sg_load_routed(dy + offset + c, positions + offset + c, place, columns - c)
                                     : sg_load_partial(dy + offset + c, columns - c);
            sg_store(scratch->panel + pixel * width + c, value);
            sums[j] += value;
        }
    }
    SG_UNROLL
    for (int j = 0; j < SG_TILE_VECTORS; j++)
        sg_store(scratch->column_sums + j * SG_LANES, sg_load(scratch->column_sums + j * SG_LANES) + sums[j]);
}

// Fills the panel from `origin` on, and expects the pixels that come next.
static void stage_pixels(const gradient_job *job, gradient_scratch *scratch, int64_t origin, int64_t first,
                         int64_t count, int64_t columns) {
    const real *dy = (const real *)job->dy->data + origin;
    const int64_t step = job->dy->strides[3], window_step = job->windows->strides[3];
    scratch->forecast.count = 0;
    sg_list_offsets(scratch->a_depths, job->windows, SG_PIXEL_AXES, first, count);
    if (job->positions->data) {
        const int32_t *positions = (const int32_t *)job->positions->data + origin;
        list_pooled(scratch, job, first, count);
        pack_gradient(scratch, dy, positions, count, columns);
        sg_expect_following(&scratch->forecast, positions, scratch->dy_rows, count, 0, columns, step);
    } else {
        sg_list_offsets(scratch->dy_rows, job->dy, SG_PIXEL_AXES, first, count);
        pack_gradient(scratch, dy, NULL, count, columns);
    }
    if (job->windows->shape[0] == 1 && sg_count(job->windows, SG_TAP_AXES) >= 16)
        sg_expect_following(&scratch->forecast, job->windows->data, scratch->a_depths, count,
                            sg_window_reach(job->windows), window_step, window_step);
    sg_expect_following(&scratch->forecast, dy, scratch->dy_rows, count, 0, columns, step);
}

// One block of taps and one panel of outputs, summed over one part of the pixels.
static void gradient_task(const void *context, int64_t index, void *memory) {
    const gradient_job *job = context;
    const sg_array *dw = job->dw, *windows = job->windows;
    gradient_scratch *scratch = memory;
    int64_t parts = dw->shape[0], groups = dw->shape[1], outputs = dw->shape[5];
    int64_t pixels = sg_count(windows, SG_PIXEL_AXES), taps = sg_count(windows, SG_TAP_AXES),
            block = sg_even_block(taps, TAP_BLOCK);
    sg_place at = sg_place_at(index, sg_divide_up(taps, block), sg_divide_up(outputs, SG_TILE_COLUMNS));
    int64_t part = at.sample / groups, group = at.sample % groups, tap = at.row * block,
            j = at.column * SG_TILE_COLUMNS;
    int64_t columns = sg_lesser(SG_TILE_COLUMNS, outputs - j), width = sg_panel_width(outputs, j);
    sg_gathered_product product = {
        .rows = sg_lesser(block, taps - tap),
        .columns = width,
        .a = (const real *)windows->data + group * windows->strides[0],
        .a_rows = scratch->a_rows,
        .a_depths = scratch->a_depths,
        .b = scratch->panel,
        .c = scratch->sums,
        .c_rows = scratch->c_rows,
        .forecast = &scratch->forecast,
    };
    sg_list_offsets(scratch->a_rows, windows, SG_TAP_AXES, tap, product.rows);
    for (int64_t row = 0; row < product.rows; row++)
        scratch->c_rows[row] = row * width;
    memset(scratch->column_sums, 0, sizeof scratch->column_sums);

    int64_t end = sg_part_start(pixels, parts, part + 1);
    for (int64_t pixel = sg_part_start(pixels, parts, part); pixel < end; pixel += product.depth) {
        product.depth = sg_even_block(end - pixel, PIXEL_BLOCK);
        stage_pixels(job, scratch, group * job->dy->strides[0] + j, pixel, product.depth, columns);
        sg_multiply_gathered(&product);
        product.accumulate = true;
    }

    real *to = (real *)dw->data + part * dw->strides[0] + group * dw->strides[1] + j;
    sg_list_offsets(scratch->c_rows, dw, 2, tap, product.rows);
    for (int64_t row = 0; row < product.rows; row++)
        for (int64_t c = 0; c < columns; c += SG_LANES)
            sg_store_partial(to + scratch->c_rows[row] + c, sg_load(scratch->sums + row * width + c), columns - c);
    if (tap == 0)
        memcpy((real *)job->db->data + at.sample * outputs + j, scratch->column_sums, (size_t)columns * sizeof(real));
}

static const char *check_gradient(sg_call *call) {
    const sg_array *operands = call->operands, *windows = &operands[2];
    SG_REQUIRE(sg_none_empty(call) && sg_fits_squares(&operands[3], &operands[4], 2, windows->shape + 2));
    SG_REQUIRE(operands[0].shape[0] <= sg_count(windows, SG_PIXEL_AXES));
    return NULL;
}

static void run_gradient(const sg_call *call) {
    const sg_array *operands = call->operands, *dw = &operands[0];
    gradient_job job = {dw, &operands[1], &operands[2], &operands[3], &operands[4]};
    int64_t taps = sg_count(job.windows, SG_TAP_AXES), outputs = dw->shape[5];
    int64_t blocks = sg_divide_up(taps, sg_even_block(taps, TAP_BLOCK)) * sg_divide_up(outputs, SG_TILE_COLUMNS);
    int64_t work = sg_direct_work(job.windows, outputs) + job.dy->size;
    sg_parallel(call, dw->shape[0] * dw->shape[1] * blocks, work, sizeof(gradient_scratch), gradient_task, &job);
}

// Gives the gradients of weight and bias for each of `parts` runs of pixels. With positions, dy is that of the maxima
// of squares of 2x2 outputs.
const sg_kernel sg_conv_weight_gradient_kernel = {
    .name = "conv_weight_gradient",
    .signature = "out real[parts groups rows columns inputs outputs] inner, out real[parts groups outputs] dense, "
                 "in real[groups batch _ _ rows columns inputs], in real[groups batch height width outputs] inner, "
                 "in i32[groups batch height width outputs] optional",
    .check = check_gradient,
    .run = run_gradient,
};
