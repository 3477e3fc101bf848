// What the kernels that go through a matrix row by row have in common.
#pragma once

#include "vector_math.h"

enum {
    TASK_ELEMENTS = 8 * 1024, // Enough to hide the cost of claiming a task.
    EXP_WORK = 4,             // An element that goes through exp costs about as much as streaming this many.
};

SG_INLINE real *row_of(const sg_array *matrix, int64_t row) { return (real *)matrix->data + row * matrix->strides[0]; }

// The vector at `at` in a row of `width`, with zeros past the row's end.
SG_INLINE sg_vec load_at(const real *row, int64_t at, int64_t width) { return sg_load_partial(row + at, width - at); }
SG_INLINE void store_at(real *row, int64_t at, int64_t width, sg_vec x) { sg_store_partial(row + at, x, width - at); }

// `x`, with zeros in the lanes that lie past the row's end.
SG_INLINE sg_vec within(int64_t at, int64_t width, sg_vec x) {
    return width - at >= SG_LANES ? x : sg_keep(sg_iota() < (int32_t)(width - at), x);
}

// A sum along a row. The lanes are emptied into a double now and then, so that a long row loses no accuracy.
typedef struct {
    sg_vec lanes;
    double earlier;
} row_sum;

SG_INLINE void add_at(row_sum *sum, int64_t at, sg_vec x) {
    enum { SPAN = 128 * SG_LANES };
    sum->lanes += x;
    if (__builtin_expect(((at + SG_LANES) & (SPAN - 1)) == 0, 0))
        *sum = (row_sum){.earlier = sum->earlier + sg_sum_lanes(sum->lanes)};
}

SG_INLINE real total_of(row_sum sum) { return (real)sum.earlier + sg_sum_lanes(sum.lanes); }

SG_INLINE real sum_of_row(const real *row, int64_t width) {
    row_sum sum = {0};
    for (int64_t at = 0; at < width; at += SG_LANES)
        add_at(&sum, at, load_at(row, at, width));
    return total_of(sum);
}

// The largest element that is not NaN, or -inf.
SG_INLINE real peak_of_row(const real *row, int64_t width) {
    sg_vec even = sg_splat(-INFINITY), odd = even;
    int64_t at = 0;
    for (; at + 2 * SG_LANES <= width; at += 2 * SG_LANES)
        even = sg_max(sg_load(row + at), even), odd = sg_max(sg_load(row + at + SG_LANES), odd);
    for (; at < width; at += SG_LANES)
        even = sg_max(sg_load_padded(row + at, width - at, -INFINITY), even);
    even = sg_max(even, odd);
    return (SG_FOLD(even, sg_max))[0];
}

// Returns the sum of exp(row - peak), and stores the terms in `powers` unless that is NULL.
SG_INLINE real exponentiate_row(real *powers, const real *row, int64_t width, real peak) {
    row_sum sum = {0};
    for (int64_t at = 0; at < width; at += SG_LANES) {
        sg_vec power = within(at, width, sg_exp_nonpositive(load_at(row, at, width) - peak));
        if (powers)
            store_at(powers, at, width, power);
        add_at(&sum, at, power);
    }
    return total_of(sum);
}

// to = softmax(row) * factor.
SG_INLINE void softmax_row(real *to, const real *row, int64_t width, real factor) {
    real peak = peak_of_row(row, width);
    if (width <= SG_LANES) { // Reading back a partial store would stall.
        sg_vec power = within(0, width, sg_exp_nonpositive(load_at(row, 0, width) - peak));
        store_at(to, 0, width, power * (factor / sg_sum_lanes(power)));
        return;
    }
    factor /= exponentiate_row(to, row, width, peak);
    for (int64_t at = 0; at < width; at += SG_LANES)
        store_at(to, at, width, load_at(to, at, width) * factor);
}

typedef struct {
    int64_t start, stop;
} span;

// Rows are dealt out by the sizes alone, so no result depends on the number of threads.
SG_INLINE int64_t rows_per_task(int64_t width) { return sg_divide_up(TASK_ELEMENTS, sg_greater(width, 1)); }
SG_INLINE int64_t row_task_count(const sg_array *matrix) {
    return sg_divide_up(matrix->shape[0], rows_per_task(matrix->shape[1]));
}
SG_INLINE span rows_of_task(const sg_array *matrix, int64_t task) {
    int64_t rows = rows_per_task(matrix->shape[1]);
    return (span){task * rows, sg_lesser((task + 1) * rows, matrix->shape[0])};
}
