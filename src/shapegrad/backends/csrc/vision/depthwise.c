// Convolution in which each channel has a kernel of its own, so that a vector holds neighbouring channels.
//
// Both kernels take six integers: stride, dilation and leading padding, for the height and then for the width.
#include "image.h"

typedef struct {
    int64_t stride, dilation, padding;
    int64_t size, taps; // Of the image and of the kernel.
} sliding_axis;

typedef struct {
    int64_t start, stop;
} span;

static sliding_axis axis_of(const sg_call *call, int axis, const sg_array *x, int64_t taps) {
    const int64_t *numbers = call->integers + 3 * axis;
    return (sliding_axis){numbers[0], numbers[1], numbers[2], x->shape[1 + axis], taps};
}

SG_INLINE int64_t position(const sliding_axis *axis, int64_t window, int64_t tap) {
    return window * axis->stride + tap * axis->dilation - axis->padding;
}

// The i below `count` for which 0 <= origin + i * step < size.
SG_INLINE span steps_inside(int64_t origin, int64_t step, int64_t count, int64_t size) {
    if (step == 1)
        return (span){sg_greater(-origin, 0), sg_lesser(count, size - origin)};
    int64_t start = origin < 0 ? sg_divide_up(-origin, step) : 0;
    return (span){start, origin + (count - 1) * step < size ? count : sg_divide_up(size - origin, step)};
}

SG_INLINE span taps_inside(const sliding_axis *axis, int64_t window) {
    return steps_inside(position(axis, window, 0), axis->dilation, axis->taps, axis->size);
}

SG_INLINE span windows_inside(const sliding_axis *axis, int64_t tap, int64_t windows) {
    return steps_inside(position(axis, 0, tap), axis->stride, windows, axis->size);
}

static const char *check_geometry(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call) && sg_is_modest(call->integers, 6));
    for (int axis = 0; axis < 2; axis++)
        SG_REQUIRE(call->integers[3 * axis] > 0 && call->integers[3 * axis + 1] > 0);
    for (int i = 0; i < call->operand_count; i++)
        SG_REQUIRE(!call->operands[i].data || sg_is_modest(call->operands[i].shape, call->operands[i].rank));
    return NULL;
}

// Pixels that share each load of a weight, and vectors of channels for a lone pixel: enough sums to hide the latency.
enum { PIXELS = 4, VECTORS = 4 };

typedef struct {
    const sg_array *y, *x;
    const float *weight, *bias;
    sliding_axis down, across;
    span interior; // The columns whose windows meet no padding.
    sg_range range;
} forward_job;

// Neighbouring outputs that have the same taps inside the image. The pointers are to the first of those.
typedef struct {
    float *y;
    const float *x, *weight;
    int64_t rows, columns;
} output_run;

SG_INLINE void forward_block(const forward_job *job, output_run run, int64_t c, int pixels, int vectors,
                             int64_t lanes) {
    const int64_t *strides = job->x->strides, channels = job->x->shape[3];
    const int64_t next_pixel = pixels > 1 ? job->across.stride * strides[2] : 0;
    sg_vec sums[PIXELS][VECTORS];
    SG_UNROLL
    for (int v = 0; v < vectors; v++) {
        SG_UNROLL
        for (int p = 0; p < pixels; p++)
            sums[p][v] = job->bias ? sg_load_partial(job->bias + c + v * SG_LANES, lanes) : sg_zero();
    }
    for (int64_t i = 0; i < run.rows; i++)
        for (int64_t j = 0; j < run.columns; j++) {
            const float *x = run.x + i * job->down.dilation * strides[1] + j * job->across.dilation * strides[2] + c;
            const float *weight = run.weight + (i * job->across.taps + j) * channels + c;
            SG_UNROLL
            for (int v = 0; v < vectors; v++) {
                sg_vec factor = sg_load_partial(weight + v * SG_LANES, lanes);
                SG_UNROLL
                for (int p = 0; p < pixels; p++)
                    sums[p][v] = sg_fma(sg_load_partial(x + p * next_pixel + v * SG_LANES, lanes), factor, sums[p][v]);
            }
        }
    const sg_range range = job->range;
    const int64_t next_output = job->y->strides[2];
    SG_UNROLL
    for (int p = 0; p < pixels; p++) {
        SG_UNROLL
        for (int v = 0; v < vectors; v++)
            sg_store_partial(run.y + p * next_output + c + v * SG_LANES, sg_clamp(sums[p][v], range), lanes);
    }
}

SG_INLINE void forward_channels(const forward_job *job, output_run run, int pixels, int vectors) {
    int64_t c = 0, channels = job->x->shape[3];
    for (; c + vectors * SG_LANES <= channels; c += vectors * SG_LANES)
        forward_block(job, run, c, pixels, vectors, SG_LANES);
    for (; c + SG_LANES <= channels; c += SG_LANES)
        forward_block(job, run, c, pixels, 1, SG_LANES);
    if (c < channels)
        forward_block(job, run, c, pixels, 1, channels - c);
}

static void forward_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const forward_job *job = context;
    int64_t sample = index / job->y->shape[1], row = index % job->y->shape[1];
    span rows = taps_inside(&job->down, row);
    for (int64_t column = 0; column < job->y->shape[2];) {
        span columns = taps_inside(&job->across, column);
        output_run run = {.y = sg_pixel(job->y, sample, row, column)};
        if (rows.start < rows.stop && columns.start < columns.stop) {
            run.x = sg_pixel(job->x, sample, position(&job->down, row, rows.start),
                             position(&job->across, column, columns.start));
            run.weight = job->weight + (rows.start * job->across.taps + columns.start) * job->x->shape[3];
            run.rows = rows.stop - rows.start, run.columns = columns.stop - columns.start;
        }
        if (column >= job->interior.start && column + PIXELS <= job->interior.stop) {
            forward_channels(job, run, PIXELS, 2);
            column += PIXELS;
        } else {
            forward_channels(job, run, 1, VECTORS);
            column++;
        }
    }
}

static void run_forward(const sg_call *call) {
    const sg_array *y = &call->operands[0], *x = &call->operands[1], *weight = &call->operands[2];
    forward_job job = {
        .y = y,
        .x = x,
        .weight = weight->data,
        .bias = call->operands[3].data,
        .down = axis_of(call, 0, x, weight->shape[0]),
        .across = axis_of(call, 1, x, weight->shape[1]),
        .range = sg_range_of(call),
    };
    job.interior.start = windows_inside(&job.across, 0, y->shape[2]).start;
    job.interior.stop = windows_inside(&job.across, job.across.taps - 1, y->shape[2]).stop;
    sg_parallel(call, y->shape[0] * y->shape[1], 2 * y->size, 0, forward_task, &job);
}

const sg_kernel sg_depthwise_kernel = {
    .name = "depthwise",
    .signature = "out f32[batch _ _ channels] inner, in f32[batch _ _ channels] inner, in f32[_ _ channels] dense, "
                 "in f32[channels] dense optional",
    .integers = 6,
    .reals = 2,
    .check = check_geometry,
    .run = run_forward,
};

// A row of dy, and the pixels of x that one tap met there. Without x, the bias met ones.
typedef struct {
    float *total;
    const float *dy, *x;
    int64_t count, dy_step, x_step;
} row_product;

SG_INLINE void add_row_product(row_product row, int64_t c, int vectors, int64_t lanes) {
    sg_vec sums[VECTORS] = {0};
    for (int64_t p = 0; p < row.count; p++) {
        SG_UNROLL
        for (int v = 0; v < vectors; v++) {
            sg_vec dy = sg_load_partial(row.dy + p * row.dy_step + c + v * SG_LANES, lanes);
            sums[v] = row.x ? sg_fma(sg_load_partial(row.x + p * row.x_step + c + v * SG_LANES, lanes), dy, sums[v])
                            : sums[v] + dy;
        }
    }
    SG_UNROLL
    for (int v = 0; v < vectors; v++) {
        float *total = row.total + c + v * SG_LANES;
        sg_store_partial(total, sg_load_partial(total, lanes) + sums[v], lanes);
    }
}

SG_INLINE void add_row_products(row_product row, int64_t channels) {
    int64_t c = 0;
    for (; c + VECTORS * SG_LANES <= channels; c += VECTORS * SG_LANES)
        add_row_product(row, c, VECTORS, SG_LANES);
    for (; c + 2 * SG_LANES <= channels; c += 2 * SG_LANES)
        add_row_product(row, c, 2, SG_LANES);
    for (; c < channels; c += SG_LANES)
        add_row_product(row, c, 1, channels - c);
}

enum { ROW_FLOATS = 2048 }; // Pieces of a row this long stay in L1 while the taps pass over them.

static void gradient_task(const void *context, int64_t part, void *scratch) {
    const sg_call *call = context;
    const sg_array *dw = &call->operands[0], *x = &call->operands[2], *dy = &call->operands[3];
    sliding_axis down = axis_of(call, 0, x, dw->shape[1]), across = axis_of(call, 1, x, dw->shape[2]);
    int64_t channels = x->shape[3], height = dy->shape[1], width = dy->shape[2], all_rows = dy->shape[0] * height;
    int64_t piece = sg_divide_up(width, sg_divide_up(width, sg_greater(ROW_FLOATS / channels, 8)));
    float *weight_sums = (float *)dw->data + part * dw->strides[0],
          *bias_sums = (float *)call->operands[1].data + part * channels;
    memset(weight_sums, 0, (size_t)(down.taps * across.taps * channels) * sizeof(float));
    memset(bias_sums, 0, (size_t)channels * sizeof(float));
    span *windows = scratch;
    for (int64_t j = 0; j < across.taps; j++)
        windows[j] = windows_inside(&across, j, width);

    int64_t end = sg_part_start(all_rows, dw->shape[0], part + 1);
    for (int64_t index = sg_part_start(all_rows, dw->shape[0], part); index < end; index++) {
        int64_t sample = index / height, row = index % height;
        span rows = taps_inside(&down, row);
        for (int64_t first = 0; first < width; first += piece) {
            int64_t last = sg_lesser(first + piece, width);
            add_row_products(
                (row_product){bias_sums, sg_pixel(dy, sample, row, first), NULL, last - first, dy->strides[2], 0},
                channels);
            for (int64_t i = rows.start; i < rows.stop; i++)
                for (int64_t j = 0; j < across.taps; j++) {
                    int64_t start = sg_greater(first, windows[j].start),
                            count = sg_lesser(last, windows[j].stop) - start;
                    if (count <= 0)
                        continue;
                    row_product product = {
                        .total = weight_sums + (i * across.taps + j) * channels,
                        .dy = sg_pixel(dy, sample, row, start),
                        .x = sg_pixel(x, sample, position(&down, row, i), position(&across, start, j)),
                        .count = count,
                        .dy_step = dy->strides[2],
                        .x_step = count > 1 ? across.stride * x->strides[2] : 0,
                    };
                    add_row_products(product, channels);
                }
        }
    }
}

static void run_gradient(const sg_call *call) {
    const sg_array *dw = &call->operands[0];
    sg_parallel(call, dw->shape[0], 2 * call->operands[3].size, (size_t)dw->shape[2] * sizeof(span), gradient_task,
                call);
}

// Gives the gradients of weight and bias for each of `parts` runs of rows.
const sg_kernel sg_depthwise_weight_gradient_kernel = {
    .name = "depthwise_weight_gradient",
    .signature = "out f32[parts _ _ channels] dense, out f32[parts channels] dense, in f32[batch _ _ channels] inner, "
                 "in f32[batch _ _ channels] inner",
    .integers = 6,
    .check = check_geometry,
    .run = run_gradient,
};
