// Batch and group norm on (samples, pixels, channels), with statistics (samples, groups).
//
// Batch norm is the case of one sample, which holds every pixel, and one group for each channel. Each direction makes
// one pass to sum and one to write. Between them, a small step turns the sums into coefficients for each channel.
#pragma once

#include "image.h"

// The rows of a sample's coefficients: y = (x - CENTRE) * SCALE + SHIFT.
enum { CENTRE, SCALE, SHIFT };

// The rows of its corrections: dx = dy * SCALE + (x - CENTRE) * SLOPE + OFFSET.
enum { SLOPE, OFFSET };

// A vector of channels' coefficients.
typedef struct {
    sg_vec centre, scale, shift;
} sg_affine;

SG_INLINE sg_affine sg_load_affine(const real *coefficients, int64_t channels, int64_t c, int64_t lanes) {
    return (sg_affine){sg_load_partial(coefficients + CENTRE * channels + c, lanes),
                       sg_load_partial(coefficients + SCALE * channels + c, lanes),
                       sg_load_partial(coefficients + SHIFT * channels + c, lanes)};
}
