// What the kernels on channels-last images share.
#pragma once

#include "simd.h"

// Sizes, strides and paddings stay below this, so that a product of two cannot overflow.
enum { SG_MAX_GEOMETRY = 1 << 30 };

// The range that a fused activation lets by: ReLU is 0 to infinity.
typedef struct {
    real low, high;
} sg_range;

#define SG_WHOLE_RANGE ((sg_range){-INFINITY, INFINITY})

// A kernel with a fused activation takes its range as the first two reals.
SG_INLINE sg_range sg_range_of(const sg_call *call) { return (sg_range){(real)call->reals[0], (real)call->reals[1]}; }
SG_INLINE bool sg_clamps(sg_range range) { return range.low > -INFINITY || range.high < INFINITY; }

// Keeps a NaN.
SG_INLINE sg_vec sg_clamp(sg_vec x, sg_range range) {
    return sg_min(sg_splat(range.high), sg_max(sg_splat(range.low), x));
}

// The lanes where the activation lets a gradient through. Unlike x < high, this lets infinity through a ReLU.
SG_INLINE sg_ivec sg_passes(sg_vec x, sg_range range) { return (x > range.low) & ~(x - range.high >= 0); }

// Pixel (row, column) of sample `sample`, in an operand (batch, height, width, channels).
SG_INLINE real *sg_pixel(const sg_array *image, int64_t sample, int64_t row, int64_t column) {
    return (real *)image->data + sample * image->strides[0] + row * image->strides[1] + column * image->strides[2];
}

// A position on three nested axes, which can step on without dividing.
typedef struct {
    int64_t sample, row, column;
} sg_place;

SG_INLINE sg_place sg_place_at(int64_t index, int64_t rows, int64_t columns) {
    return (sg_place){index / columns / rows, index / columns % rows, index % columns};
}

SG_INLINE void sg_advance(sg_place *place, int64_t rows, int64_t columns) {
    if (++place->column < columns)
        return;
    place->column = 0;
    if (++place->row == rows)
        place->row = 0, place->sample++;
}

static inline bool sg_is_modest(const int64_t *values, int count) {
    for (int i = 0; i < count; i++)
        if (values[i] <= -SG_MAX_GEOMETRY || values[i] >= SG_MAX_GEOMETRY)
            return false;
    return true;
}

// Whether every operand that is present has elements, so that a kernel may divide by any of their sizes.
static inline bool sg_none_empty(const sg_call *call) {
    for (int i = 0; i < call->operand_count; i++)
        if (call->operands[i].data && call->operands[i].size == 0)
            return false;
    return true;
}
