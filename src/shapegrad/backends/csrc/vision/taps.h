// One axis of a pooling or an interpolation, as a sparse table (see axis_maps.py).
#pragma once

#include "kernel.h"

// Output i reads positions[k] with weights[k], for k from starts[i] up to starts[i + 1].
typedef struct {
    const int64_t *starts, *positions;
    const double *weights;
    int64_t count;
} sg_taps;

// What a window's sum is divided by.
enum { SG_BY_PIXELS, SG_BY_PIXELS_AND_PADDING, SG_BY_DIVISOR };

// The windows of a pooling, as a step's integers hold them. Those of an adaptive one have a kernel of 0.
// If `transposed`, the table leads from each pixel to the windows that hold it.
typedef struct {
    int64_t kernel, stride, padding, dilation, divided_by, divisor, transposed;
} sg_windows;

enum { SG_WINDOWS_INTEGERS = sizeof(sg_windows) / sizeof(int64_t) };

// Returns what is wrong, or NULL.
const char *sg_check_windows(const int64_t *integers);

// Works out the table, for sizes from 1 to INT32_MAX. Returns the memory to free, or NULL if there is none.
void *sg_tabulate_windows(const int64_t *integers, int64_t inputs, int64_t outputs, sg_taps *taps);
