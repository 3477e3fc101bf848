// New arrays for results and arenas. Large ones reuse freed memory, since page faults cost more than most kernels.
#pragma once

#include "python.h"

#include <stdbool.h>

// Returns false with an exception set.
bool sg_allocator_initialise(void);

// An uninitialised array that owns its memory. `strides`, in bytes, must describe a dense layout of `bytes` bytes.
PyObject *sg_new_array(PyArray_Descr *dtype, int rank, const npy_intp *shape, const npy_intp *strides, int64_t bytes);

// Compiled programs share one arena, which grows to suit the largest. A call that finds it in use gets another.
// It is given back when an allocation fails, when the cache is emptied, and when its last user is freed.
PyObject *sg_take_shared_arena(int64_t bytes);
void sg_return_shared_arena(PyObject *arena);
void sg_release_shared_arena(void);
void sg_count_arena_users(int change);

typedef struct {
    size_t live, cached, limit;
} sg_memory_use;

sg_memory_use sg_allocator_use(void);

// Gives all cached memory back, and the shared arena.
void sg_allocator_trim(void);
