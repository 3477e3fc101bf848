// Memory that a product fetches into L2 while it computes, for the steps that come after it.
//
// A convolution reads and writes in bursts between its products. Left to the hardware, each burst waits for memory.
// Addresses are integers because a guess may overshoot, which does no harm.
#pragma once

#include "image.h"

enum { SG_MAX_WALKS = 12 };

// `count` cache lines, `step` bytes apart.
typedef struct {
    uintptr_t line, step;
    int64_t count;
} sg_walk;

// Taken from the last to the first.
typedef struct {
    sg_walk walks[SG_MAX_WALKS];
    int count;
} sg_forecast;

SG_INLINE void sg_add_walk(sg_forecast *forecast, sg_walk walk) {
    if (walk.count > 0 && forecast->count < SG_MAX_WALKS)
        forecast->walks[forecast->count++] = walk;
}

SG_INLINE uintptr_t sg_address(const void *base, int64_t floats) {
    return (uintptr_t)base + (uintptr_t)floats * sizeof(real);
}

// Fetches a line that is about to be written, taking it away from any other core that has it.
SG_INLINE void sg_claim_line(uintptr_t address) {
#if defined(SG_AVX2) || defined(SG_AVX512)
    __asm__("prefetchw (%0)" : : "r"(address)); // The few CPUs that lack it pass over it.
#else
    __builtin_prefetch((const void *)address, 1);
#endif
}

// Adds `floats` adjacent floats, from `base[first]` on.
SG_INLINE void sg_expect_run(sg_forecast *forecast, const void *base, int64_t first, int64_t floats) {
    sg_add_walk(forecast, (sg_walk){sg_address(base, first), SG_CACHE_LINE, sg_divide_up(floats, SG_FLOATS_PER_LINE)});
}

// The same for only the first `channels` of each pixel, where pixels are `pixel_stride` apart.
SG_INLINE void sg_expect_channels(sg_forecast *forecast, const void *base, int64_t first, int64_t floats,
                                  int64_t channels, int64_t pixel_stride) {
    if (2 * channels > pixel_stride || channels > 4 * SG_FLOATS_PER_LINE)
        sg_expect_run(forecast, base, first, floats);
    else
        for (int64_t c = 0; c < channels; c += SG_FLOATS_PER_LINE)
            sg_add_walk(forecast,
                        (sg_walk){sg_address(base, first + c), sg_address(NULL, pixel_stride), floats / pixel_stride});
}

// Returns where to fetch the next `lines`. With nothing left to fetch, it stays at `idle`.
SG_INLINE sg_walk sg_next_walk(sg_forecast *forecast, int64_t lines, const void *idle) {
    if (forecast->count == 0)
        return (sg_walk){(uintptr_t)idle, 0, 0};
    sg_walk *rest = &forecast->walks[forecast->count - 1], walk = *rest;
    rest->line += (uintptr_t)lines * rest->step;
    forecast->count -= (rest->count -= lines) <= 0;
    return walk;
}
