// Convolution in which each channel has a kernel of its own, so that a vector holds neighbouring channels.
//
// Both kernels take six integers: stride, dilation and leading padding, for the height and then for the width.
#include "finish.h"
#include "lookahead.h"

enum {
    PIXELS = SG_REGISTERS > 16 ? 8 : 6, // Of a row of outputs, at a time: enough sums to hide the latency.
    MAX_TAPS = 7,                       // Of a kernel's row, at a time.
    MAX_LOADS = 2 * PIXELS + 3,         // What that many windows span, in any of the patterns of WITH_PATTERN.
};

typedef struct {
    int64_t stride, dilation, padding, taps;
} sliding_axis;

typedef struct {
    const sg_call *call;
    const sg_array *x, *y; // For the gradient, y is dy.
    sliding_axis down, across;
    sg_finish finish;
    sg_chain chain;
} depthwise_job;

// Neighbouring windows share the pixels under a kernel's row, so the usual kernels load those once for all their taps.
// Any other kernel goes a tap at a time, and loads only the pixels that the tap meets.
typedef struct {
    int taps, stride;
} pattern;

// Calls `function` with the pattern as a constant.
#define WITH_PATTERN(across, function, ...)                                                              \
    switch ((across).dilation == 1 && (across).stride <= 2 ? 10 * (across).taps + (across).stride : 0) { \
    case 21:                                                                                             \
        function((pattern){2, 1}, __VA_ARGS__);                                                          \
        break;                                                                                           \
    case 31:                                                                                             \
        function((pattern){3, 1}, __VA_ARGS__);                                                          \
        break;                                                                                           \
    case 32:                                                                                             \
        function((pattern){3, 2}, __VA_ARGS__);                                                          \
        break;                                                                                           \
    case 51:                                                                                             \
        function((pattern){5, 1}, __VA_ARGS__);                                                          \
        break;                                                                                           \
    case 52:                                                                                             \
        function((pattern){5, 2}, __VA_ARGS__);                                                          \
        break;                                                                                           \
    case 71:                                                                                             \
        function((pattern){7, 1}, __VA_ARGS__);                                                          \
        break;                                                                                           \
    default:                                                                                             \
        function((pattern){1, 1}, __VA_ARGS__);                                                          \
    }

// A row of outputs, and the rows of x under it that are inside the image. It holds copies, which stay in registers.
typedef struct {
    const real *x, *bias;
    real *y;                  // For the gradient, dy.
    real *weight, *bias_sums; // From the first of those rows on. For the gradient, these are its sums.
    const real *kernel;       // All of its rows.
    int64_t first_tap, rows, x_width, y_width, channels;
    int64_t x_down, x_right, y_right; // Strides: to the kernel's next row, and to the next pixel.
    int64_t x_ahead, y_ahead;         // To the rows that the next row of outputs adds.
    sliding_axis across;
    sg_finish finish; // With the addend of this row, and without the bias, which the sums start from.
} output_row;

static output_row row_at(const depthwise_job *job, int64_t index, real *weight) {
    const sliding_axis down = job->down;
    const sg_array *x = job->x, *y = job->y;
    const int64_t sample = index / y->shape[1], row = index % y->shape[1], top = row * down.stride - down.padding;
    const int64_t first = sg_divide_up(sg_greater(-top, 0), down.dilation);
    const int64_t end = sg_lesser(down.taps, sg_divide_up(sg_greater(x->shape[1] - top, 0), down.dilation));
    output_row result = {
        .x = x->data,
        .y = sg_pixel(y, sample, row, 0),
        .x_width = x->shape[2],
        .y_width = y->shape[2],
        .channels = x->shape[3],
        .x_right = x->strides[2],
        .y_right = y->strides[2],
        .y_ahead = y->strides[1],
        .across = job->across,
        .kernel = weight,
        .first_tap = first,
    };
    if (first < end) {
        result.x = sg_pixel(x, sample, top + first * down.dilation, 0);
        result.weight = weight + first * job->across.taps * result.channels;
        result.rows = end - first;
        result.x_down = result.rows > 1 ? down.dilation * x->strides[1] : 0;
        result.x_ahead = (result.rows - 1) * result.x_down + x->strides[1];
    }
    return result;
}

// Up to PIXELS neighbouring outputs, and a vector of their channels.
typedef struct {
    int64_t column, channel, lanes;
} block;

// Loads what the taps from (i, j) on meet in the block's windows.
SG_INLINE void load_windows(sg_vec *pixels, pattern form, const output_row *row, block at, int64_t i, int64_t j) {
    const int count = (PIXELS - 1) * form.stride + form.taps;
    const int64_t step = form.taps > 1 ? 1 : row->across.stride, right = row->x_right;
    const int64_t first = at.column * row->across.stride + j * row->across.dilation - row->across.padding;
    const real *x = row->x + i * row->x_down + at.channel;
    if (first >= 0 && first + (count - 1) * step < row->x_width) {
        x += first * right;
        SG_UNROLL
        for (int k = 0; k < count; k++)
            pixels[k] = sg_load_partial(x + k * step * right, at.lanes);
    } else {
        SG_UNROLL
        for (int k = 0; k < count; k++) {
            int64_t column = first + k * step;
            pixels[k] =
                (uint64_t)column < (uint64_t)row->x_width ? sg_load_partial(x + column * right, at.lanes) : sg_zero();
        }
    }
}

SG_INLINE void forward_block(pattern form, const output_row *row, block at) {
    sg_vec sums[PIXELS], pixels[MAX_LOADS];
    const sg_vec bias = row->bias ? sg_load_partial(row->bias + at.channel, at.lanes) : sg_zero();
    SG_UNROLL
    for (int p = 0; p < PIXELS; p++)
        sums[p] = bias;
    for (int64_t i = 0, offset = at.channel; i < row->rows; i++)
        for (int64_t j = 0; j < (form.taps > 1 ? 1 : row->across.taps); j++) {
            load_windows(pixels, form, row, at, i, j);
            SG_UNROLL
            for (int tap = 0; tap < form.taps; tap++, offset += row->channels) {
                sg_vec factor = sg_load_partial(row->weight + offset, at.lanes);
                SG_UNROLL
                for (int p = 0; p < PIXELS; p++)
                    sums[p] = sg_fma(pixels[p * form.stride + tap], factor, sums[p]);
            }
        }
    int64_t offsets[PIXELS];
    SG_UNROLL
    for (int p = 0; p < PIXELS; p++)
        offsets[p] = sg_lesser(at.column + p, row->y_width - 1) * row->y_right;
    sg_finish_sums(&row->finish, sums, PIXELS, offsets, at.channel, at.lanes);
    SG_UNROLL
    for (int p = PIXELS - 1; p >= 0; p--) // The row's last pixel overwrites those past it.
        sg_store_partial(row->y + offsets[p] + at.channel, sums[p], at.lanes);
}

SG_INLINE void add_to(real *total, sg_vec term, int64_t lanes) {
    sg_store_partial(total, sg_load_partial(total, lanes) + term, lanes);
}

SG_INLINE void gradient_block(pattern form, const output_row *row, block at) {
    const int64_t present = row->y_width - at.column;
    const real *dy = row->y + at.column * row->y_right + at.channel;
    sg_vec pixels[MAX_LOADS], gradients[PIXELS], total = sg_zero();
    SG_UNROLL
    for (int p = 0; p < PIXELS; p++)
        total += gradients[p] = p < present ? sg_load_partial(dy + p * row->y_right, at.lanes) : sg_zero();
    add_to(row->bias_sums + at.channel, total, at.lanes);
    for (int64_t i = 0, offset = at.channel; i < row->rows; i++)
        for (int64_t j = 0; j < (form.taps > 1 ? 1 : row->across.taps); j++) {
            load_windows(pixels, form, row, at, i, j);
            sg_vec products[MAX_TAPS] = {0};
            SG_UNROLL
            for (int p = 0; p < PIXELS; p++) {
                if (p >= present)
                    break;
                SG_UNROLL
                for (int tap = 0; tap < form.taps; tap++)
                    products[tap] = sg_fma(pixels[p * form.stride + tap], gradients[p], products[tap]);
            }
            SG_UNROLL
            for (int tap = 0; tap < form.taps; tap++, offset += row->channels)
                add_to(row->weight + offset, products[tap], at.lanes);
        }
}

// Blocks read a few floats of each of many pixels, which hardware does not foresee. Each fetches its share of the next
// row.
SG_INLINE void fetch_ahead(const real *image, int64_t first, int floats) {
    SG_UNROLL
    for (int k = 0; k < floats; k += SG_FLOATS_PER_LINE)
        __builtin_prefetch((const void *)sg_address(image, first + k), 0, 2);
}

SG_INLINE void sweep_row(pattern form, const output_row row, bool gradient) {
    for (block at = {.lanes = SG_LANES}; at.column < row.y_width; at.column += PIXELS)
        for (at.channel = 0; at.channel + SG_LANES <= row.channels; at.channel += SG_LANES) {
            fetch_ahead(row.y, row.y_ahead + at.column * row.y_right + at.channel * PIXELS, PIXELS * SG_LANES);
            int64_t share = (at.column * row.x_right + at.channel * PIXELS) * form.stride;
            for (int i = 0; i < form.stride; i++)
                fetch_ahead(row.x, row.x_ahead + i * row.x_down + share, PIXELS * SG_LANES * form.stride);
            gradient ? gradient_block(form, &row, at) : forward_block(form, &row, at);
        }
}

// ---- The forward pass of 3x3 kernels, which keeps a vector of channels' taps in registers and slides along a row ----

enum {
    SLIDE = 32
}; // Outputs at a time, so that the other channels of their pixels are still in L1 for the next vector.

// The three rows under the windows, at one column. A row outside the image stays on zeros.
typedef struct {
    uintptr_t rows[3], steps[3]; // Integers, since a column may be outside it too.
} column_cursor;

// The three pixels of `column`, or zeros outside the image. Columns are taken in order.
SG_INLINE void take_column(sg_vec x[3], column_cursor *at, int64_t column, int64_t width) {
    const bool inside = (uint64_t)column < (uint64_t)width;
    SG_UNROLL
    for (int i = 0; i < 3; i++) {
        x[i] = __builtin_expect(inside, true) ? sg_load((const real *)at->rows[i]) : sg_zero();
        at->rows[i] += at->steps[i];
    }
}

SG_INLINE sg_vec add_column(sg_vec sum, const sg_vec x[3], const sg_vec taps[9], int j) {
    return sg_fma(x[2], taps[6 + j], sg_fma(x[1], taps[3 + j], sg_fma(x[0], taps[j], sum)));
}

SG_INLINE void slide(const output_row *row, int stride, int64_t first, int64_t end, int64_t channel) {
    static const real zeros[SG_LANES];
    const sg_finish finish = row->finish;
    const sg_vec bias = row->bias ? sg_load(row->bias + channel) : sg_zero();
    const sg_affine map = finish.norm ? sg_load_affine(finish.norm, row->channels, channel, SG_LANES)
                                      : (sg_affine){sg_zero(), sg_splat(1), -sg_zero()};
    const int64_t width = row->x_width, y_right = row->y_right;
    int64_t column = first * stride - row->across.padding;
    sg_vec taps[9], x[3];
    column_cursor at;
    SG_UNROLL
    for (int i = 0; i < 9; i++)
        taps[i] = sg_load(row->kernel + i * row->channels + channel);
    SG_UNROLL
    for (int i = 0; i < 3; i++) {
        const bool inside = (uint64_t)(i - row->first_tap) < (uint64_t)row->rows;
        const real *start = inside ? row->x + (i - row->first_tap) * row->x_down + channel : zeros;
        at.steps[i] = inside ? sg_address(NULL, row->x_right) : 0;
        at.rows[i] = (uintptr_t)start + (uintptr_t)column * at.steps[i];
    }
    // Each output fetches its share of what the next row of outputs adds.
    const int64_t share = first * row->channels + channel * (end - first);
    uintptr_t x_ahead = sg_address(row->x, row->x_ahead + stride * share),
              y_ahead = sg_address(row->y, row->y_ahead + share);
    const uintptr_t x_down = sg_address(NULL, row->x_down);
    take_column(x, &at, column++, width);
    sg_vec sum = add_column(bias, x, taps, 0), next = sum;
    if (stride == 1) {
        take_column(x, &at, column++, width);
        sum = add_column(sum, x, taps, 1), next = add_column(bias, x, taps, 0);
    }
    real *y = row->y + channel;
    for (int64_t j = first; j < end; j++, x_ahead += stride * sizeof(sg_vec), y_ahead += sizeof(sg_vec)) {
        sg_claim_line(y_ahead);
        __builtin_prefetch((const void *)x_ahead, 0, 2);
        if (stride == 2) {
            __builtin_prefetch((const void *)(x_ahead + x_down), 0, 2);
            take_column(x, &at, column++, width);
            sum = add_column(sum, x, taps, 1);
        }
        take_column(x, &at, column++, width);
        sum = sg_fma(add_column(sum, x, taps, 2) - map.centre, map.scale, map.shift);
        if (finish.addend)
            sum += sg_load(finish.addend + j * y_right + channel);
        sg_store(y + j * y_right, sg_clamp(sum, finish.range));
        sum = stride == 1 ? add_column(next, x, taps, 1) : add_column(bias, x, taps, 0);
        next = add_column(bias, x, taps, 0);
    }
}

SG_INLINE void slide_row(const output_row *row, int stride) {
    for (int64_t first = 0; first < row->y_width; first += SLIDE)
        for (int64_t channel = 0; channel + SG_LANES <= row->channels; channel += SG_LANES)
            slide(row, stride, first, sg_lesser(first + SLIDE, row->y_width), channel);
}

// Out of line, so that the loop has the registers to itself.
__attribute__((noinline)) static void slide_by_one(const output_row *row) { slide_row(row, 1); }
__attribute__((noinline)) static void slide_by_two(const output_row *row) { slide_row(row, 2); }

static bool can_slide(const depthwise_job *job) {
    const sliding_axis across = job->across;
    return job->down.taps == 3 && across.taps == 3 && across.dilation == 1 && across.stride <= 2;
}

// The channels that do not fill a vector.
SG_INLINE void sweep_rest(const output_row row, bool gradient) {
    const int64_t lanes = row.channels % SG_LANES;
    for (block at = {0, row.channels - lanes, lanes}; lanes > 0 && at.column < row.y_width; at.column += PIXELS)
        gradient ? gradient_block((pattern){1, 1}, &row, at) : forward_block((pattern){1, 1}, &row, at);
}

static depthwise_job job_of(const sg_call *call, const sg_array *x, const sg_array *y, const int64_t *kernel) {
    const int64_t *n = call->integers;
    return (depthwise_job){call, x, y, .down = {n[0], n[1], n[2], kernel[0]}, .across = {n[3], n[4], n[5], kernel[1]}};
}

static const char *check_geometry(sg_call *call) {
    SG_REQUIRE(sg_none_empty(call) && sg_is_modest(call->integers, 6));
    for (int axis = 0; axis < 2; axis++)
        SG_REQUIRE(call->integers[3 * axis] > 0 && call->integers[3 * axis + 1] > 0);
    for (int i = 0; i < call->operand_count; i++)
        SG_REQUIRE(!call->operands[i].data || sg_is_modest(call->operands[i].shape, call->operands[i].rank));
    return NULL;
}

static const char *check_forward(sg_call *call) {
    SG_REQUIRE_OK(sg_check_finish(call, 3, 6));
    return check_geometry(call);
}

static void forward_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const depthwise_job *job = context;
    output_row row = row_at(job, index, job->call->operands[2].data);
    row.finish = job->finish, row.bias = job->finish.bias, row.finish.bias = NULL;
    if (row.finish.addend)
        row.finish.addend += row.y - (real *)job->y->data;
    if (can_slide(job)) {
        (job->across.stride == 1 ? slide_by_one : slide_by_two)(&row);
    } else {
        WITH_PATTERN(job->across, sweep_row, row, false)
    }
    sweep_rest(row, false);
    sg_chain_pixels(&job->chain, (sg_block){index * row.y_width, 0, row.y_width, row.channels});
}

static void run_forward(const sg_call *call) {
    const sg_array *y = &call->operands[0];
    depthwise_job job = job_of(call, &call->operands[1], y, call->operands[2].shape);
    job.finish = sg_read_finish(call, 3), job.chain = sg_read_finishing_chain(call, 3, 6);
    sg_parallel(call, y->shape[0] * y->shape[1], 2 * y->size, 0, forward_task, &job);
}

const sg_kernel sg_depthwise_kernel = {
    .name = "depthwise",
    .signature = "out real[batch height width channels] inner, in real[batch _ _ channels] inner, "
                 "in real[_ _ channels] dense, " SG_FINISH_OPERANDS,
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_forward,
    .run = run_forward,
};

static int64_t sum_floats(const sg_call *call) {
    const int64_t *shape = call->operands[0].shape;
    return (shape[1] * shape[2] + 1) * shape[3];
}

static void gradient_task(const void *context, int64_t part, void *scratch) {
    const depthwise_job *job = context;
    const sg_array *dw = &job->call->operands[0], *db = dw + 1;
    const int64_t rows = job->y->shape[0] * job->y->shape[1], channels = dw->shape[3],
                  weights = sum_floats(job->call) - channels;
    real *sums = memset(scratch, 0, (size_t)(weights + channels) * sizeof(real));
    const int64_t end = sg_part_start(rows, dw->shape[0], part + 1);
    for (int64_t index = sg_part_start(rows, dw->shape[0], part); index < end; index++) {
        output_row row = row_at(job, index, sums);
        row.bias_sums = sums + weights;
        WITH_PATTERN(job->across, sweep_row, row, true)
        sweep_rest(row, true);
    }
    memcpy((real *)dw->data + part * weights, sums, (size_t)weights * sizeof(real));
    memcpy((real *)db->data + part * channels, sums + weights, (size_t)channels * sizeof(real));
}

static void run_gradient(const sg_call *call) {
    const sg_array *dw = &call->operands[0], *dy = &call->operands[3];
    depthwise_job job = job_of(call, &call->operands[2], dy, dw->shape + 1);
    sg_parallel(call, dw->shape[0], 2 * dy->size, (size_t)sum_floats(call) * sizeof(real), gradient_task, &job);
}

// Gives the gradients of weight and bias for each of `parts` runs of rows.
const sg_kernel sg_depthwise_weight_gradient_kernel = {
    .name = "depthwise_weight_gradient",
    .signature =
        "out real[parts _ _ channels] dense, out real[parts channels] dense, in real[batch _ _ channels] inner, "
        "in real[batch _ _ channels] inner",
    .integers = 6,
    .check = check_geometry,
    .run = run_gradient,
};
