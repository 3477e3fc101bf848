// How kernels read an index, and the links by which they visit the rows of a table in order.
#pragma once

#include "kernel.h"

// What an index is held to. From 0 up it is the number of the user's axis, along which a negative one counts back.
enum { SG_ROW_OF_TABLE = -1, SG_ROW_OR_NONE = -2 };

// Returns `index` counted from the front, or else -1, and then the call has failed unless no row may be meant.
SG_INLINE int64_t sg_position(const sg_call *call, int64_t index, int64_t size, int64_t axis) {
    if (__builtin_expect((uint64_t)index < (uint64_t)size, true))
        return index;
    if (axis >= 0 && index < 0 && index >= -size)
        return index + size;
    if (axis >= 0)
        sg_fail(call, SG_INDEX_ERROR, "index %lld is out of range for axis %lld of size %lld", (long long)index,
                (long long)axis, (long long)size);
    else if (axis == SG_ROW_OF_TABLE)
        sg_fail(call, SG_INDEX_ERROR, "embedding: index %lld is out of range for %lld rows", (long long)index,
                (long long)size);
    return -1;
}

// A link says which row an entry of an index names. Sorted, links list each row's entries in their own order.
typedef uint64_t sg_link;

SG_INLINE sg_link sg_link_of(int64_t row, int64_t entry) { return (uint64_t)row << 32 | (uint64_t)entry; }
SG_INLINE int64_t sg_linked_row(sg_link link) { return (int64_t)(link >> 32); }
SG_INLINE int64_t sg_linked_entry(sg_link link) { return (int64_t)(link & UINT32_MAX); }

// The CPU cannot guess which row comes next, but follows a long one by itself. Any address is harmless.
SG_INLINE void sg_prefetch_row(uintptr_t row, int64_t bytes) {
    for (int64_t at = 0, stop = sg_lesser(bytes, 512); at < stop; at += 64)
        __builtin_prefetch((const void *)(row + (uintptr_t)at));
}
