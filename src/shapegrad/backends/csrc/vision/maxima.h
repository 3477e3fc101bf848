// The maximum of a pooling window, for a vector of channels.
#pragma once

#include "image.h"

enum { SG_NOWHERE = -1 }; // The position of a maximum that passes no gradient on.

typedef struct {
    sg_vec values;
    sg_ivec positions;
} sg_maxima;

// In memory, positions are int32 in both precisions.
SG_INLINE sg_ivec sg_load_positions(const void *from, int64_t lanes) {
#if defined(SG_DOUBLE)
    sg_ivec positions = {0};
    SG_UNROLL
    for (int lane = 0; lane < SG_LANES; lane++)
        positions[lane] = lane < lanes ? ((const int32_t *)from)[lane] : 0;
    return positions;
#else
    return (sg_ivec)sg_load_partial(from, lanes);
#endif
}

SG_INLINE void sg_store_positions(void *to, sg_ivec positions, int64_t lanes) {
#if defined(SG_DOUBLE)
    SG_UNROLL
    for (int lane = 0; lane < SG_LANES; lane++)
        if (lane < lanes)
            ((int32_t *)to)[lane] = (int32_t)positions[lane];
#else
    sg_store_partial(to, (sg_vec)positions, lanes);
#endif
}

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
SG_INLINE void sg_store_maxima(real *values, void *positions, sg_maxima best, sg_range range, int64_t lanes) {
    if (sg_clamps(range)) {
        best.positions |= ~sg_passes(best.values, range);
        best.values = sg_clamp(best.values, range);
    }
    sg_store_partial(values, best.values, lanes);
    sg_store_positions(positions, best.positions, lanes);
}

// A window's gradient in the channels whose maximum stood at `position`, and 0 in the others.
SG_INLINE sg_vec sg_load_routed(const real *dy, const void *positions, int64_t position, int64_t lanes) {
    return sg_keep(sg_load_positions(positions, lanes) == (int32_t)position, sg_load_partial(dy, lanes));
}

// Convolution fuses pooling by squares of 2x2 pixels. `y` holds one in reading order, from position `corner` on.
SG_INLINE sg_maxima sg_square_maxima(const sg_vec y[4], int64_t corner, int64_t width) {
    sg_maxima best = sg_first_maxima(y[0], corner);
    SG_UNROLL
    for (int i = 1; i < 4; i++)
        sg_challenge(&best, y[i], corner + i / 2 * width + i % 2);
    return best;
}

// Whether the height and width of `values`, from `axis` on, are `size`; or half of it, if there are `positions` too.
static inline bool sg_fits_squares(const sg_array *values, const sg_array *positions, int axis, const int64_t size[2]) {
    bool fits = sg_is_modest(size, 2) && size[0] * size[1] <= INT32_MAX;
    for (int i = 0; i < 2; i++)
        fits &= values->shape[axis + i] == (positions->data ? size[i] / 2 : size[i]);
    for (int i = 0; positions->data && i < values->rank; i++)
        fits &= positions->strides[i] == values->strides[i];
    return fits;
}
