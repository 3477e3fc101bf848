// The one thing that the extension runs. build.c reads it and check.c validates it, so that run.c need only check its
// arguments' layouts.
#pragma once

#include "python.h"

#include "kernel.h"

// Where an array's elements lie, relative to its first. `array.data` is unused.
typedef struct {
    sg_array array;
    const int64_t *given_strides; // Those of `array` are these, but 0 on an axis of size 1.
    npy_intp *byte_strides;
    int64_t low, high; // It touches only the bytes from `low` up to `high`, which are equal if it is empty.
} sg_layout;

// Buffers are numbered: inputs, constants, outputs, temporaries. Of a temporary's layout only `high` counts.
typedef struct {
    sg_layout layout;
    PyObject *constant; // Borrowed from `sg_program.description`.
    int64_t start;      // Where a temporary lies in the arena, and otherwise 0.
    Py_ssize_t first_step, last_step;
    bool written, varies;
} sg_buffer;

typedef struct {
    Py_ssize_t buffer; // -1 if the operand is absent.
    int64_t offset;    // In bytes.
    sg_layout layout;
    bool varies;
} sg_operand;

typedef struct {
    const sg_kernel *kernel; // NULL for a callback.
    PyObject *callback;      // Borrowed from `sg_program.description`.
    sg_operand *operands;
    sg_call call; // Lacks operands and status, which belong to one run.
    bool varies;  // Whether any of its layouts or numbers does.
} sg_step;

// A place in the program that takes one of the numbers which come with each call.
typedef struct sg_patch {
    struct sg_patch *next;
    void *place; // A double if `is_real`, or else an int64_t.
    Py_ssize_t index;
    bool is_real;
} sg_patch;

// A temporary that is alive while the arena is being laid out.
typedef struct {
    int64_t start, end;
    Py_ssize_t last_step;
    Py_ssize_t gap_freed_at; // The last step that used the memory right after it.
} sg_block;

typedef struct {
    PyObject_HEAD vectorcallfunc vectorcall;
    PyObject *description; // The constructor's kernels, inputs, constants, outputs, temporaries and steps.
    PyObject *numbers;     // Those that it was last checked with. NULL if that failed.
    PyObject *arena;       // A small one is kept. It is absent during a run, so a second thread makes its own.
    void *allocations;     // A chain of everything to free.
    sg_buffer *buffers;
    sg_buffer **births; // The temporaries in the order that they are placed.
    sg_block *blocks;   // Room for sg_place.
    sg_step *steps;
    sg_patch *patches;
    Py_ssize_t input_count, first_output, first_temporary, buffer_count, step_count;
    Py_ssize_t first_write; // The first step that changes an input or a constant. From there on, Ctrl-C waits.
    Py_ssize_t runs;        // Those under way, during which it must not be resized.
    long long arena_bytes;
    bool shares_arena, single, releases_gil;
    bool takes_numbers; // Whether a call's first argument is the numbers.
} sg_program;

extern PyTypeObject sg_program_type;
extern PyObject *sg_layout_error, *sg_bounds_error, *sg_linalg_error;
extern PyArray_Descr *sg_dtypes[SG_DTYPE_COUNT];
extern const char *const sg_dtype_names[SG_DTYPE_COUNT];

// Each of these that returns false or NULL has set an exception.

// Call once, before any program runs.
bool sg_find_main_thread(void);

bool sg_refuse(const char *problem);

// Puts `numbers` in their places, and validates the program: all of it if `whole`, or else what they may have changed.
bool sg_check_program(sg_program *program, PyObject *numbers, bool whole);

// Gives each temporary its start, and the program its arena's size.
void sg_place(sg_program *program, bool whole);

// Returns a new program that has these numbers for good.
PyObject *sg_program_at(PyObject *self, PyObject *numbers);

PyObject *sg_program_call(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords);
PyObject *sg_program_profile(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
