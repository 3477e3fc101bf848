// Reads an image or a volume between its pixels, and the transpose of that, which spreads values over it.
#include "simd.h"

enum { AXES = 3, MOST_TAPS = 4, MOST_CORNERS = 16, TASK_POINTS = 512, SPREAD_CHANNELS = 64 };
enum { ZEROS, BORDER, REFLECTION, REFLECTION_AT_CENTRES };
enum { VALUES, IMAGE, COORDINATES }; // The operands. The transpose has the first two the other way round.

typedef struct {
    const sg_array *values, *image, *coordinates;
    int64_t taps, padding, slope_axis, parts;
    int first_axis; // 1 for an image, which has a depth of 1 and no coordinate for it.
} sample_plan;

// The pixels inside the image that one point reads.
typedef struct {
    int count;
    real start; // NaN if a coordinate that is interpolated is not finite, and else 0.
    int64_t offsets[MOST_CORNERS];
    real weights[MOST_CORNERS];
} corners;

// Keys's cubic kernel with a slope of -0.75, and its derivative, up to distance 1 and beyond.
SG_INLINE real near_weight(real t, bool slope) {
    return slope ? ((real)3.75 * t - (real)4.5) * t : ((real)1.25 * t - (real)2.25) * t * t + 1;
}

SG_INLINE real far_weight(real t, bool slope) {
    return (real)-0.75 * (slope ? (3 * t - 10) * t + 8 : ((t - 5) * t + 8) * t - 4);
}

SG_INLINE void weigh(real weights[MOST_TAPS], real share, int taps, bool slope) {
    real sign = slope ? -1 : 1;
    if (taps == 1) {
        weights[0] = !slope;
    } else if (taps == 2) {
        weights[0] = slope ? -1 : 1 - share, weights[1] = slope ? 1 : share;
    } else {
        weights[0] = far_weight(1 + share, slope), weights[1] = near_weight(share, slope);
        weights[2] = sign * near_weight(1 - share, slope), weights[3] = sign * far_weight(2 - share, slope);
    }
}

// Where a whole-numbered position outside the image is read.
static real padded(real position, int64_t size, int64_t padding) {
    if (padding >= REFLECTION) {
        double span = (double)(size - (padding == REFLECTION_AT_CENTRES)), edge = ((double)size - 1 - span) / 2;
        span = fmax(span, 1);
        position = (real)(edge + span - fabs(fmod(fabs(position - edge), 2 * span) - span));
    }
    return position <= 0 ? 0 : position >= (real)(size - 1) ? (real)(size - 1) : position;
}

SG_INLINE void find_corners(corners *found, const sample_plan *plan, int64_t point, int taps, int first_axis) {
    int64_t offsets[MOST_CORNERS];
    real weights[MOST_CORNERS];
    bool inside[MOST_CORNERS];
    int count = 1;
    offsets[0] = 0, weights[0] = 1, inside[0] = true, found->start = 0;
    SG_UNROLL
    for (int axis = first_axis; axis < AXES; axis++, count *= taps) {
        real place = ((const real *)plan->coordinates[axis].data)[point], first = SG_PICK(floorf, floor)(place);
        int64_t size = plan->image->shape[1 + axis];
        real shares[MOST_TAPS];
        weigh(shares, place - first, taps, axis == plan->slope_axis);
        found->start += taps > 1 ? place - place : 0;
        SG_UNROLL
        for (int tap = taps - 1; tap >= 0; tap--) {
            real position = first + (real)(tap - (taps == 4));
            if (taps == 4 && plan->padding != ZEROS && !(position >= 0 && position < (real)size))
                position = padded(position, size, plan->padding);
            bool is_inside = position >= 0 && position < (real)size;
            int64_t offset = (is_inside ? (int64_t)position : 0) * plan->image->strides[1 + axis];
            SG_UNROLL
            for (int i = 0; i < count; i++) {
                offsets[tap * count + i] = offsets[i] + offset;
                weights[tap * count + i] = weights[i] * shares[tap];
                inside[tap * count + i] = inside[i] & is_inside;
            }
        }
    }
    int kept = 0;
    SG_UNROLL
    for (int i = 0; i < count; i++)
        found->offsets[kept] = offsets[i], found->weights[kept] = weights[i], kept += inside[i];
    found->count = kept;
}

SG_INLINE void corners_of(corners *found, const sample_plan *plan, int64_t point) {
    if (plan->first_axis == 0 && plan->taps == 1)
        find_corners(found, plan, point, 1, 0);
    else if (plan->first_axis == 0)
        find_corners(found, plan, point, 2, 0);
    else if (plan->taps == 1)
        find_corners(found, plan, point, 1, 1);
    else if (plan->taps == 2)
        find_corners(found, plan, point, 2, 1);
    else
        find_corners(found, plan, point, 4, 1);
}

// Most points are read linearly, well inside an image. Their four corners can stay in registers.
SG_INLINE bool find_inner_square(corners *found, const sample_plan *plan, int64_t point) {
    if (plan->taps != 2 || plan->first_axis != 1)
        return false;
    const int64_t *shape = plan->image->shape, *strides = plan->image->strides;
    real y = ((const real *)plan->coordinates[1].data)[point], x = ((const real *)plan->coordinates[2].data)[point];
    if (!((y >= 0) & (y < (real)(shape[2] - 1)) & (x >= 0) & (x < (real)(shape[3] - 1))))
        return false;
    real down[MOST_TAPS], across[MOST_TAPS];
    weigh(down, y - SG_PICK(floorf, floor)(y), 2, plan->slope_axis == 1);
    weigh(across, x - SG_PICK(floorf, floor)(x), 2, plan->slope_axis == 2);
    found->start = 0;
    SG_UNROLL
    for (int i = 0; i < 4; i++) {
        found->offsets[i] = ((int64_t)y + i % 2) * strides[2] + ((int64_t)x + i / 2) * strides[3];
        found->weights[i] = down[i % 2] * across[i / 2];
    }
    return true;
}

SG_INLINE void blend(real *to, const real *image, const corners *found, int count, int64_t channels, int64_t stride) {
    for (int64_t c = 0; c < channels && stride == 1; c += SG_LANES) {
        sg_vec sum = sg_splat(found->start);
        _Pragma("GCC unroll 4") for (int i = 0; i < count; i++) sum +=
            found->weights[i] * sg_load_partial(image + found->offsets[i] + c, channels - c);
        sg_store_partial(to + c, sum, channels - c);
    }
    for (int64_t c = 0; c < channels && stride != 1; c++) {
        real sum = found->start;
        _Pragma("GCC unroll 4") for (int i = 0; i < count; i++) sum +=
            found->weights[i] * image[found->offsets[i] + c * stride];
        to[c] = sum;
    }
}

static void sample_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sample_plan *plan = context;
    int64_t points = plan->values->shape[1], channels = plan->values->shape[2], stride = plan->image->strides[4];
    int64_t batch = index / plan->parts, first = index % plan->parts * TASK_POINTS;
    const real *image = (const real *)plan->image->data + batch * plan->image->strides[0];
    for (int64_t point = batch * points + first; point < batch * points + sg_lesser(first + TASK_POINTS, points);
         point++) {
        real *to = (real *)plan->values->data + point * channels;
        corners found, square;
        if (find_inner_square(&square, plan, point)) {
            blend(to, image, &square, 4, channels, stride);
        } else {
            corners_of(&found, plan, point);
            blend(to, image, &found, found.count, channels, stride);
        }
    }
}

static void spread_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sample_plan *plan = context;
    int64_t points = plan->values->shape[1], channels = plan->values->shape[2];
    int64_t batch = index / plan->parts, first = index % plan->parts * SPREAD_CHANNELS;
    int64_t end = sg_lesser(first + SPREAD_CHANNELS, channels);
    real *image = (real *)plan->image->data + batch * plan->image->strides[0];
    for (int64_t point = batch * points; point < (batch + 1) * points; point++) {
        corners found;
        corners_of(&found, plan, point);
        const real *from = (const real *)plan->values->data + point * channels;
        for (int i = 0; i < found.count; i++) {
            real *to = image + found.offsets[i], weight = found.weights[i];
            int64_t c = first;
            for (; c + SG_LANES <= end; c += SG_LANES)
                sg_store(to + c, sg_load(to + c) + weight * sg_load(from + c));
            for (; c < end; c++)
                to[c] += weight * from[c];
        }
    }
}

static sample_plan plan_of(const sg_call *call, bool transposed) {
    const sg_array *operands = call->operands;
    return (sample_plan){
        .values = &operands[transposed ? IMAGE : VALUES],
        .image = &operands[transposed ? VALUES : IMAGE],
        .coordinates = &operands[COORDINATES],
        .taps = call->integers[0],
        .padding = call->integers[1],
        .slope_axis = call->integers[2],
        .first_axis = !operands[COORDINATES].data,
    };
}

static void run_sample(const sg_call *call) {
    sample_plan plan = plan_of(call, false);
    plan.parts = sg_divide_up(plan.values->shape[1], TASK_POINTS);
    sg_parallel(call, plan.values->shape[0] * plan.parts, plan.values->size * 8, 0, sample_task, &plan);
}

static void run_spread(const sg_call *call) {
    sample_plan plan = plan_of(call, true);
    plan.parts = sg_divide_up(plan.values->shape[2], SPREAD_CHANNELS);
    sg_parallel(call, plan.values->shape[0] * plan.parts, plan.values->size * 8, 0, spread_task, &plan);
}

static const char *check_image(const sample_plan *plan) {
    SG_REQUIRE(plan->taps == 1 || plan->taps == 2 || (plan->taps == 4 && plan->first_axis == 1));
    SG_REQUIRE(plan->image->size > 0);
    for (int axis = 1; axis <= AXES; axis++)
        SG_REQUIRE(plan->image->shape[axis] <= 1 << 24); // Positions are compared as floats.
    return NULL;
}

static const char *check_sample(sg_call *call) {
    sample_plan plan = plan_of(call, false);
    return check_image(&plan);
}

static const char *check_spread(sg_call *call) {
    sample_plan plan = plan_of(call, true);
    return check_image(&plan);
}

#define COORDINATE_SIGNATURE \
    "in real[batch points] dense optional, in real[batch points] dense, in real[batch points] dense"

// The coordinates count pixels. The integers are the taps along each axis, the padding of the four cubic ones, and the
// axis to differentiate along, or -1.
const sg_kernel sg_sample_kernel = {
    .name = "sample",
    .signature = "out real[batch points channels] dense, in real[batch _ _ _ channels], " COORDINATE_SIGNATURE,
    .integers = 3,
    .check = check_sample,
    .run = run_sample,
};

// Adds to the image.
const sg_kernel sg_spread_kernel = {
    .name = "spread",
    .signature = "out real[batch _ _ _ channels] dense, in real[batch points channels] dense, " COORDINATE_SIGNATURE,
    .integers = 3,
    .check = check_spread,
    .run = run_spread,
};
