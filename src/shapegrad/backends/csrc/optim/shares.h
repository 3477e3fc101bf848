// How one pass over many vectors is shared among threads: task i takes the i-th share of every vector.
//
// Small vectors then need no parallel region of their own, and two that lie on the same memory cannot race.
#pragma once

#include "simd.h"

enum {
    SG_SHARE_ELEMENTS = 32 * 1024, // Long enough runs for the prefetcher.
    SG_MAX_SHARES = 64,
    SG_PREFETCH_BYTES = 1024,
};

typedef struct {
    int64_t start, stop;
} sg_share;

SG_INLINE int64_t sg_share_count(int64_t elements) {
    return sg_lesser(sg_divide_up(elements, SG_SHARE_ELEMENTS), SG_MAX_SHARES);
}

// Shares meet at multiples of a cache line.
SG_INLINE sg_share sg_share_of(int64_t size, int64_t shares, int64_t index) {
    int64_t lines = sg_divide_up(size, SG_FLOATS_PER_LINE);
    return (sg_share){sg_lesser(sg_part_start(lines, shares, index) * SG_FLOATS_PER_LINE, size),
                      sg_lesser(sg_part_start(lines, shares, index + 1) * SG_FLOATS_PER_LINE, size)};
}

// These passes wait for memory, and the CPU's own prefetcher stops at each page. This took a quarter off Adam's time.
SG_INLINE void sg_prefetch_beyond(const real *values) {
    __builtin_prefetch((const void *)((uintptr_t)values + SG_PREFETCH_BYTES));
}

SG_INLINE sg_vec sg_load_next(const real *values, int64_t lanes) {
    sg_prefetch_beyond(values);
    return sg_load_partial(values, lanes);
}

static inline bool sg_is_dense_as(const sg_array *array, sg_dtype dtype, int rank) {
    return array->data && array->dtype == dtype && array->rank == rank && sg_is_dense(array);
}
