// New arrays for results and arenas. Large ones reuse freed memory, since page faults cost more than most kernels.
#pragma once

#include "python.h"

#include <stdbool.h>

// Returns false with an exception set.
bool sg_allocator_initialise(void);

// An uninitialised array that owns its memory. `strides`, in bytes, must describe a dense layout of `bytes` bytes.
PyObject *sg_new_array(PyArray_Descr *dtype, int rank, const npy_intp *shape, const npy_intp *strides, int64_t bytes);

typedef struct {
    size_t live, cached, limit;
} sg_memory_use;

sg_memory_use sg_allocator_use(void);

// Gives all cached memory back.
void sg_allocator_trim(void);
