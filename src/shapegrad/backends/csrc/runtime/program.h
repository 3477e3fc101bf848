// The one thing that the extension runs. build.c validates it, so that run.c need only check its arguments' layouts.
#pragma once

#include "python.h"

#include "kernel.h"

// Where an array's elements lie, relative to its first. `array.data` is unused.
typedef struct {
    sg_array array;
    const npy_intp *byte_strides;
    int64_t low, high; // It touches only the bytes from `low` up to `high`, which are equal if it is empty.
} sg_layout;

// Buffers are numbered: inputs, constants, outputs, and last the arena.
typedef struct {
    sg_layout layout;
    PyObject *constant; // Borrowed from `sg_program.description`.
    bool written;
} sg_buffer;

typedef struct {
    Py_ssize_t buffer; // -1 if the operand is absent.
    int64_t offset;    // In bytes.
    sg_layout layout;
} sg_operand;

typedef struct {
    const sg_kernel *kernel; // NULL for a callback.
    PyObject *callback;      // Borrowed from `sg_program.description`.
    sg_operand *operands;
    sg_call call; // Lacks operands and status, which belong to one run.
} sg_step;

typedef struct {
    PyObject_HEAD vectorcallfunc vectorcall;
    PyObject *description; // The constructor's tuples, kept for the objects in them.
    PyObject *arena;       // Absent during a run, so a second thread makes its own.
    void *allocations;     // A chain of everything to free.
    sg_buffer *buffers;
    sg_step *steps;
    Py_ssize_t input_count, first_output, arena_index, step_count;
    Py_ssize_t first_write; // The first step that changes an input or a constant. From there on, Ctrl-C waits.
    long long arena_bytes;
    bool keep_arena, single, releases_gil;
} sg_program;

extern PyTypeObject sg_program_type;
extern PyObject *sg_layout_error, *sg_bounds_error;
extern PyArray_Descr *sg_dtypes[SG_DTYPE_COUNT];
extern const char *const sg_dtype_names[SG_DTYPE_COUNT];

// Call once, before any program runs. Returns false with an exception set.
bool sg_find_main_thread(void);

PyObject *sg_program_call(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords);
PyObject *sg_program_profile(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
