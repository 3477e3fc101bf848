// Convolution as a product of the image's windows, read in place, with the weights.
//
// `windows` is a view (groups, batch, height, width, kernel height, kernel width, inputs) of a padded image. Stride and
// dilation are in its strides, so the runtime has already checked that every window lies inside the image.
#pragma once

#include "maxima.h"
#include "panel.h"

enum { SG_PIXEL_AXES = 1, SG_TAP_AXES = 4 };

// The elements on three axes from `first` on.
SG_INLINE int64_t sg_count(const sg_array *array, int first) {
    return array->shape[first] * array->shape[first + 1] * array->shape[first + 2];
}

// Cuts `total` into the fewest equal blocks of at most `limit`, and returns their size.
SG_INLINE int64_t sg_even_block(int64_t total, int64_t limit) {
    return sg_divide_up(total, sg_divide_up(total, limit));
}

SG_INLINE int64_t sg_direct_work(const sg_array *windows, int64_t outputs) {
    return windows->size / 16 * sg_lesser(sg_round_up(outputs, 16), 1024);
}

// Expects as many pixels again after those at `offsets`, and `reach` further on.
SG_INLINE void sg_expect_following(sg_forecast *forecast, const void *base, const int64_t *offsets, int64_t count,
                                   int64_t reach, int64_t channels, int64_t pixel_stride) {
    int64_t floats = offsets[count - 1] - offsets[0] + pixel_stride;
    sg_expect_channels(forecast, base, offsets[0] + floats + reach, floats, channels, pixel_stride);
}

// How far a window's last pixel is from its first.
SG_INLINE int64_t sg_window_reach(const sg_array *windows) {
    return (windows->shape[4] - 1) * windows->strides[4] + (windows->shape[5] - 1) * windows->strides[5];
}
