// Transposed convolution as it is defined: each pixel's product with every tap is added to the outputs that it reaches.
//
// All the taps' outputs are the columns of one product, so a few output channels still fill the vectors. And unlike the
// direct method, it never multiplies padding.
#include "panel.h"

enum {
    PIXEL_BLOCK = 60,         // A multiple of every tile's rows but one.
    BLOCK_FLOATS = 32 * 1024, // Of products, which stay in L2 until they are added.
    LEAST_BLOCK = 12,
};

typedef struct {
    int64_t taps, stride, dilation, padding;
} scatter_axis;

typedef struct {
    const sg_array *y, *x, *packed;
    const real *bias;
    scatter_axis down, across;
    sg_finish finish; // But for the bias, which the sums start from.
    sg_chain chain;
    int64_t bands, block;
    int64_t columns, row_floats; // Of the product: those in use, and with room to load a vector past them.
} scatter_job;

typedef struct {
    int64_t sample, first_row, end_row;
} band;

// Adds `from[0:count]` to `row[start:]`, as far as that is inside its `length`.
SG_INLINE void add_run(real *row, int64_t length, int64_t start, const real *from, int64_t count) {
    const int64_t end = sg_lesser(start + count, length);
    for (int64_t at = sg_greater(start, 0); at < end; at += SG_LANES) {
        // Adding zeros to the neighbours is faster than a masked store.
        sg_vec term = sg_keep(sg_iota() < (int32_t)sg_lesser(end - at, SG_LANES), sg_load(from + (at - start)));
        sg_store_partial(row + at, sg_load_partial(row + at, length - at) + term, length - at);
    }
}

static void add_products(const scatter_job *job, band to, const real *products, int64_t first, int64_t count) {
    const scatter_axis down = job->down, across = job->across;
    const int64_t outputs = job->y->shape[3], length = job->y->shape[2] * outputs, run = across.taps * outputs;
    const int64_t height = job->x->shape[1], width = job->x->shape[2], row_floats = job->row_floats;
    real *image = sg_pixel(job->y, to.sample, 0, 0);
    sg_place at = sg_place_at(first, height, width);
    for (; count > 0; count--, products += row_floats, sg_advance(&at, height, width)) {
        int64_t row = at.row * down.stride - down.padding,
                start = (at.column * across.stride - across.padding) * outputs;
        for (int64_t tap = 0; tap < down.taps; tap++, row += down.dilation)
            if (row >= to.first_row && row < to.end_row)
                add_run(image + row * length, length, start, products + tap * run, run);
    }
}

static void multiply_block(const scatter_job *job, sg_gathered_product product, real *products) {
    for (int64_t j = 0; j < job->columns; j += SG_TILE_COLUMNS) {
        product.b = (const real *)job->packed->data + j * product.depth;
        product.c = products + j, product.columns = sg_panel_width(job->columns, j);
        sg_multiply_gathered(&product);
    }
}

static void start_band(const scatter_job *job, real *y, int64_t floats) {
    const int64_t outputs = job->y->shape[3];
    if (!job->bias) {
        memset(y, 0, (size_t)floats * sizeof(real));
        return;
    }
    memmove(y, job->bias, (size_t)outputs * sizeof(real));
    for (int64_t filled = outputs; filled < floats; filled *= 2)
        memcpy(y + filled, y, (size_t)sg_lesser(filled, floats - filled) * sizeof(real));
}

static void finish_band(const scatter_job *job, int64_t first, int64_t pixels) {
    const sg_finish *finish = &job->finish;
    const int64_t channels = finish->channels, end = (first + pixels) * channels;
    if (finish->norm || finish->addend || sg_clamps(finish->range))
        for (int64_t offset = first * channels; offset < end; offset += channels)
            for (int64_t c = 0; c < channels; c += SG_LANES) {
                real *y = (real *)job->y->data + offset + c;
                sg_vec sums = sg_load_partial(y, channels - c);
                sg_finish_sums(finish, &sums, 1, &offset, c, channels - c);
                sg_store_partial(y, sums, channels - c);
            }
    sg_chain_pixels(&job->chain, (sg_block){first, 0, pixels, channels});
}

// A band of one sample's rows. Each output adds its terms in the pixels' order, wherever the bands are cut.
static void scatter_task(const void *context, int64_t index, void *scratch) {
    const scatter_job *job = context;
    const sg_array *y = job->y, *x = job->x;
    const scatter_axis down = job->down;
    const band to = {index / job->bands, sg_part_start(y->shape[1], job->bands, index % job->bands),
                     sg_part_start(y->shape[1], job->bands, index % job->bands + 1)};
    real *outputs = sg_pixel(y, to.sample, to.first_row, 0);
    const int64_t floats = (to.end_row - to.first_row) * y->shape[2] * y->shape[3];
    start_band(job, outputs, floats);

    int64_t a_rows[PIXEL_BLOCK], c_rows[PIXEL_BLOCK],
        *a_depths = (int64_t *)((real *)scratch + job->block * job->row_floats);
    for (int64_t i = 0; i < job->block; i++)
        c_rows[i] = i * job->row_floats;
    for (int64_t i = 0; i < x->shape[3]; i++)
        a_depths[i] = i;
    sg_forecast forecast;
    sg_gathered_product product = {.depth = x->shape[3],
                                   .a = x->data,
                                   .a_rows = a_rows,
                                   .a_depths = a_depths,
                                   .c_rows = c_rows,
                                   .forecast = &forecast};

    // The rows of x that reach the band.
    int64_t top =
        sg_divide_up(sg_greater(to.first_row + down.padding - (down.taps - 1) * down.dilation, 0), down.stride);
    int64_t bottom = sg_lesser(sg_divide_up(sg_greater(to.end_row + down.padding, 0), down.stride), x->shape[1]);
    const int64_t origin = to.sample * x->shape[1] * x->shape[2], end = origin + bottom * x->shape[2];
    for (int64_t pixel = origin + top * x->shape[2]; pixel < end; pixel += product.rows) {
        product.rows = sg_lesser(job->block, end - pixel);
        sg_list_offsets(a_rows, x, 0, pixel, product.rows);
        forecast.count = 0;
        sg_expect_run(&forecast, x->data, a_rows[product.rows - 1] + product.depth, product.rows * product.depth);
        multiply_block(job, product, scratch);
        add_products(job, to, scratch, pixel, product.rows);
    }
    finish_band(job, (to.sample * y->shape[1] + to.first_row) * y->shape[2], floats / y->shape[3]);
}

static const char *check_scatter(sg_call *call) {
    const sg_array *y = &call->operands[0], *x = &call->operands[1], *packed = &call->operands[2];
    const int64_t *integers = call->integers;
    SG_REQUIRE_OK(sg_check_finish(call, 3, 8));
    SG_REQUIRE(sg_is_modest(integers, 8) && sg_is_modest(y->shape, 4) && sg_is_modest(x->shape, 4));
    SG_REQUIRE(integers[0] > 0 && integers[1] > 0 && integers[2] > 0 && integers[4] > 0 && integers[5] > 0 &&
               integers[6] == 1);
    SG_REQUIRE(integers[0] * integers[4] < SG_MAX_GEOMETRY && x->shape[2] * integers[5] < SG_MAX_GEOMETRY);
    SG_REQUIRE(packed->shape[1] == sg_packed_width(integers[0] * integers[4] * y->shape[3]));
    return NULL;
}

static void run_scatter(const sg_call *call) {
    const sg_array *y = &call->operands[0], *x = &call->operands[1];
    const int64_t *integers = call->integers;
    scatter_job job = {
        .y = y,
        .x = x,
        .packed = &call->operands[2],
        .bias = call->operands[3].data,
        .down = {integers[0], integers[1], integers[2], integers[3]},
        .across = {integers[4], integers[5], integers[6], integers[7]},
        .finish = sg_read_finish(call, 3),
        .chain = sg_read_finishing_chain(call, 3, 8),
        .columns = integers[0] * integers[4] * y->shape[3],
    };
    job.finish.bias = NULL;
    job.row_floats = sg_packed_width(job.columns) + 16;
    job.block = job.row_floats * PIXEL_BLOCK <= BLOCK_FLOATS
                    ? PIXEL_BLOCK
                    : sg_greater(BLOCK_FLOATS / job.row_floats / LEAST_BLOCK, 1) * LEAST_BLOCK;
    // Neighbouring bands both multiply the rows between them, so a band is many kernels high.
    const int64_t work = x->size * sg_lesser(job.row_floats / 16, 1024) + y->size;
    const int64_t most_bands = sg_greater(y->shape[1] / (job.down.taps * job.down.dilation) / 8, 1);
    job.bands = sg_lesser(sg_divide_up(sg_few_tasks(work, 12), y->shape[0]), most_bands);
    size_t bytes = (size_t)(job.block * job.row_floats) * sizeof(real) + (size_t)x->shape[3] * sizeof(int64_t);
    sg_parallel(call, y->shape[0] * job.bands, work, bytes, scatter_task, &job);
}

// Operands: y; x; the weights, packed as a matrix (inputs, kernel height * kernel width * outputs); the finish.
// Integers: taps, stride, dilation and padding, for the height and then for the width, where the dilation must be 1.
const sg_kernel sg_conv_scatter_kernel = {
    .name = "conv_scatter",
    .signature = "out real[batch height width channels] dense, in real[batch _ _ inputs] inner, "
                 "in real[inputs _] dense, " SG_FINISH_OPERANDS,
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_scatter,
    .run = run_scatter,
};
