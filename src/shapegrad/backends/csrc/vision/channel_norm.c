// The passes over the pixels.
#include "channel_norm.h"

enum {
    SUM_PIXELS = 32,         // Summed as reals before the sum moves to float64.
    TASK_FLOATS = 16 * 1024, // Written by one task.
};

typedef double wide_vec __attribute__((vector_size(8 * SG_LANES), aligned(8), may_alias));

#define WIDEN(x) __builtin_convertvector(x, wide_vec)

static const char *check_not_empty(sg_call *call) { return sg_none_empty(call) ? NULL : "an operand is empty"; }

// The gradient before the activation. The output is worked out again, which is faster than reading it.
SG_INLINE sg_vec unclamped_gradient(sg_vec dy, sg_vec centred, sg_affine map, sg_range range) {
    return sg_keep(sg_passes(sg_fma(centred, map.scale, map.shift), range), dy);
}

// At most SUM_PIXELS pixels, and where their two sums go.
typedef struct {
    const real *x, *dy, *coefficients;
    int64_t pixels, channels;
    double per_pixel, per_earlier, gap_weight; // 1 over its pixels, and over those before them; how their means mix.
    double *first, *second;
    sg_range range;
} chunk;

// A chunk is read down its columns, which hardware does not foresee. This fetches the next chunk meanwhile, in order.
SG_INLINE void prefetch_next(const real *data, const chunk *at, int64_t c, int64_t pixel) {
    __builtin_prefetch(
        (const void *)((uintptr_t)data + sizeof(real) * (size_t)((at->channels + c) * at->pixels + pixel * SG_LANES)),
        0, 2);
}

// Sums x, and its squared distance from the part's mean (Chan's update). Measuring from the chunk's first pixel keeps a
// large mean from swamping the variance.
SG_INLINE void add_moments(const chunk *at, int64_t c, int64_t lanes) {
    sg_vec origin = sg_load_partial(at->x + c, lanes), sum = sg_zero(), squares = sg_zero();
    origin = sg_keep(sg_abs(origin) < INFINITY, origin);
    for (int64_t pixel = 0; pixel < at->pixels; pixel++) {
        prefetch_next(at->x, at, c, pixel);
        sg_vec distance = sg_load_partial(at->x + pixel * at->channels + c, lanes) - origin;
        sum += distance;
        squares = sg_fma(distance, distance, squares);
    }
    wide_vec *first = (wide_vec *)(at->first + c), shift = WIDEN(sum) * at->per_pixel, mean = WIDEN(origin) + shift;
    wide_vec gap = mean - *first * at->per_earlier;
    *first += mean * (double)at->pixels;
    *(wide_vec *)(at->second + c) += WIDEN(squares) - WIDEN(sum) * shift + gap * at->gap_weight * gap;
}

// Sums dy and dy * (x - mean).
SG_INLINE void add_gradients(const chunk *at, int64_t c, int64_t lanes) {
    sg_affine map = sg_load_affine(at->coefficients, at->channels, c, lanes);
    sg_vec sum = sg_zero(), products = sg_zero();
    const bool clamps = sg_clamps(at->range);
    for (int64_t pixel = 0; pixel < at->pixels; pixel++) {
        prefetch_next(at->x, at, c, pixel);
        prefetch_next(at->dy, at, c, pixel);
        sg_vec centred = sg_load_partial(at->x + pixel * at->channels + c, lanes) - map.centre;
        sg_vec dy = sg_load_partial(at->dy + pixel * at->channels + c, lanes);
        if (clamps)
            dy = unclamped_gradient(dy, centred, map, at->range);
        sum += dy;
        products = sg_fma(dy, centred, products);
    }
    *(wide_vec *)(at->first + c) += WIDEN(sum);
    *(wide_vec *)(at->second + c) += WIDEN(products);
}

// Fills sums[sample, part]. The operands are the sums, x and, for the gradient, dy and the coefficients.
SG_INLINE void sum_part(const sg_call *call, int64_t index, double *scratch, bool gradient) {
    const sg_array *sums = &call->operands[0], *x = &call->operands[1];
    int64_t parts = sums->shape[1], pixels = x->shape[1], channels = x->shape[2],
            padded = sg_round_up(channels, SG_LANES);
    int64_t sample = index / parts, start = sg_part_start(pixels, parts, index % parts);
    int64_t end = sg_part_start(pixels, parts, index % parts + 1);
    chunk at = {.channels = channels, .first = scratch, .second = scratch + padded};
    memset(scratch, 0, 2 * (size_t)padded * sizeof(double));
    for (int64_t pixel = start; pixel < end; pixel += SUM_PIXELS) {
        int64_t offset = (sample * pixels + pixel) * channels, c = 0;
        at.pixels = sg_lesser(SUM_PIXELS, end - pixel);
        double count = (double)at.pixels, earlier = (double)(pixel - start);
        at.per_pixel = 1 / count, at.per_earlier = 1 / fmax(earlier, 1),
        at.gap_weight = earlier * count / (earlier + count);
        at.x = (const real *)x->data + offset;
        if (gradient) {
            at.dy = (const real *)call->operands[2].data + offset;
            at.coefficients = (const real *)call->operands[3].data + sample * 3 * channels;
            at.range = sg_range_of(call);
        }
        for (; c + SG_LANES <= channels; c += SG_LANES)
            gradient ? add_gradients(&at, c, SG_LANES) : add_moments(&at, c, SG_LANES);
        if (c < channels)
            gradient ? add_gradients(&at, c, channels - c) : add_moments(&at, c, channels - c);
    }
    double *to = (double *)sums->data + index * 2 * channels;
    memcpy(to, at.first, (size_t)channels * sizeof(double));
    memcpy(to + channels, at.second, (size_t)channels * sizeof(double));
}

static void moments_task(const void *call, int64_t index, void *scratch) { sum_part(call, index, scratch, false); }
static void gradient_sums_task(const void *call, int64_t index, void *scratch) { sum_part(call, index, scratch, true); }

static void run_sums(const sg_call *call) {
    const sg_array *sums = &call->operands[0];
    size_t bytes = 2 * (size_t)sg_round_up(sums->shape[3], SG_LANES) * sizeof(double);
    sg_task task = call->operand_count > 2 ? gradient_sums_task : moments_task;
    sg_parallel(call, sums->shape[0] * sums->shape[1], call->operands[1].size, bytes, task, call);
}

const sg_kernel sg_channel_moments_kernel = {
    .name = "channel_moments",
    .signature = "out f64[samples _ 2 channels] dense, in real[samples _ channels] dense",
    .check = check_not_empty,
    .run = run_sums,
};

// Operands: the sums, x, dy, the coefficients. Reals: the activation's range.
const sg_kernel sg_channel_gradient_sums_kernel = {
    .name = "channel_gradient_sums",
    .signature = "out f64[samples _ 2 channels] dense, in real[samples pixels channels] dense, "
                 "in real[samples pixels channels] dense, in real[samples 3 channels] dense",
    .reals = 2,
    .check = check_not_empty,
    .run = run_sums,
};

// Pixels that one task writes.
typedef struct {
    real *result;
    const real *x, *dy, *coefficients, *corrections;
    int64_t channels;
    sg_range range;
} stretch;

SG_INLINE void write_output(const stretch *at, int64_t offset, int64_t c, int64_t lanes) {
    sg_affine map = sg_load_affine(at->coefficients, at->channels, c, lanes);
    sg_vec y = sg_fma(sg_load_partial(at->x + offset + c, lanes) - map.centre, map.scale, map.shift);
    sg_store_partial(at->result + offset + c, sg_clamp(y, at->range), lanes);
}

SG_INLINE void write_gradient(const stretch *at, int64_t offset, int64_t c, int64_t lanes) {
    sg_affine map = sg_load_affine(at->coefficients, at->channels, c, lanes);
    sg_vec centred = sg_load_partial(at->x + offset + c, lanes) - map.centre;
    sg_vec dy = sg_load_partial(at->dy + offset + c, lanes);
    if (sg_clamps(at->range))
        dy = unclamped_gradient(dy, centred, map, at->range);
    sg_vec correction = sg_fma(centred, sg_load_partial(at->corrections + SLOPE * at->channels + c, lanes),
                               sg_load_partial(at->corrections + OFFSET * at->channels + c, lanes));
    sg_store_partial(at->result + offset + c, sg_fma(dy, map.scale, correction), lanes);
}

static int64_t task_pixels(const sg_array *x) { return sg_divide_up(TASK_FLOATS, x->shape[2]); }

// The operands are the result, x, the coefficients and, for the gradient, dy and the corrections.
SG_INLINE void write_stretch(const sg_call *call, int64_t index, bool gradient) {
    const sg_array *operands = call->operands, *x = &operands[1];
    int64_t pixels = x->shape[1], channels = x->shape[2], block = task_pixels(x), blocks = sg_divide_up(pixels, block);
    int64_t sample = index / blocks, first = index % blocks * block;
    const stretch at = {
        .result = operands[0].data,
        .x = x->data,
        .coefficients = (const real *)operands[2].data + sample * 3 * channels,
        .dy = gradient ? operands[3].data : NULL,
        .corrections = gradient ? (const real *)operands[4].data + sample * 2 * channels : NULL,
        .channels = channels,
        .range = sg_range_of(call),
    };
    for (int64_t pixel = first; pixel < sg_lesser(first + block, pixels); pixel++) {
        int64_t offset = (sample * pixels + pixel) * channels, c = 0;
        for (; c + SG_LANES <= channels; c += SG_LANES)
            gradient ? write_gradient(&at, offset, c, SG_LANES) : write_output(&at, offset, c, SG_LANES);
        if (c < channels)
            gradient ? write_gradient(&at, offset, c, channels - c) : write_output(&at, offset, c, channels - c);
    }
}

static void output_task(const void *call, int64_t index, void *scratch) {
    (void)scratch;
    write_stretch(call, index, false);
}

static void gradient_task(const void *call, int64_t index, void *scratch) {
    (void)scratch;
    write_stretch(call, index, true);
}

static void run_writes(const sg_call *call) {
    const sg_array *x = &call->operands[1];
    int64_t tasks = x->shape[0] * sg_divide_up(x->shape[1], task_pixels(x));
    sg_parallel(call, tasks, x->size, 0, call->operand_count > 3 ? gradient_task : output_task, call);
}

// Reals: the activation's range.
const sg_kernel sg_channel_affine_kernel = {
    .name = "channel_affine",
    .signature = "out real[samples pixels channels] dense, in real[samples pixels channels] dense, in real[samples 3 "
                 "channels] dense",
    .reals = 2,
    .check = check_not_empty,
    .run = run_writes,
};

// Operands: dx, x, the coefficients, dy, the corrections. Reals: the activation's range.
const sg_kernel sg_channel_norm_gradient_kernel = {
    .name = "channel_norm_gradient",
    .signature =
        "out real[samples pixels channels] dense, in real[samples pixels channels] dense, "
        "in real[samples 3 channels] dense, in real[samples pixels channels] dense, in real[samples 2 channels] dense",
    .reals = 2,
    .check = check_not_empty,
    .run = run_writes,
};
