// The maximum of a pooling window, for a vector of channels. Positions are int32, and move through memory as floats.
#pragma once

#include "image.h"

enum { SG_NOWHERE = -1 }; // The position of a maximum that passes no gradient on.

typedef struct {
    sg_vec values;
    sg_ivec positions;
} sg_maxima;

SG_INLINE sg_maxima sg_first_maxima(sg_vec x, int64_t position) {
    return (sg_maxima){x, (sg_ivec){0} + (int32_t)position};
}

// As in PyTorch, the first of equal values wins, and so does a NaN.
SG_INLINE void sg_challenge(sg_maxima *best, sg_vec x, int64_t position) {
    sg_ivec wins = (x > best->values) | (x != x);
    best->values = sg_select(wins, x, best->values);
    best->positions = (sg_ivec)sg_select(wins, (sg_vec)((sg_ivec){0} + (int32_t)position), (sg_vec)best->positions);
}

// A maximum that the activation clamps stands nowhere, so that routing the gradient also applies the activation's.
SG_INLINE void sg_store_maxima(float *values, float *positions, sg_maxima best, sg_range range, int64_t lanes) {
    if (sg_clamps(range)) {
        best.positions |= ~sg_passes(best.values, range);
        best.values = sg_clamp(best.values, range);
    }
    sg_store_partial(values, best.values, lanes);
    sg_store_partial(positions, (sg_vec)best.positions, lanes);
}

// A window's gradient in the channels whose maximum stood at `position`, and 0 in the others.
SG_INLINE sg_vec sg_load_routed(const float *dy, const float *positions, int64_t position, int64_t lanes) {
    return sg_keep((sg_ivec)sg_load_partial(positions, lanes) == (int32_t)position, sg_load_partial(dy, lanes));
}
