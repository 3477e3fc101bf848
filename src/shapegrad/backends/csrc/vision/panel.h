// The products that convolutions are made of. Their right side is a panel: rows of one to SG_TILE_VECTORS vectors.
#pragma once

#include "finish.h"
#include "lookahead.h"

// A matrix (depth, columns) is packed as panels of SG_TILE_COLUMNS columns, one after the other. The last is narrower
// if it can be, and is filled up to whole vectors with zeros. So the panel from column j on starts at j * depth.
SG_INLINE int64_t sg_panel_width(int64_t columns, int64_t first) {
    return sg_lesser(SG_TILE_COLUMNS, sg_round_up(columns - first, SG_LANES));
}

// The floats that a packed row takes on the widest instruction set.
SG_INLINE int64_t sg_packed_width(int64_t columns) { return sg_round_up(columns, 16); }

// C (rows, width) = or += A (rows, depth) B (depth, width), all in scratch memory. `rows` is even, and one of A's
// strides is 1.
typedef struct {
    int64_t rows, depth, width;
    sg_matrix a;
    const real *b;
    real *c;
    bool accumulate; // Adds the finished sums to C.
    bool resumes;    // Starts the sums from C, which rounds as one deeper product does.
    sg_forecast *forecast;
} sg_panel_product;

void sg_multiply_panel(const sg_panel_product *product);

// The same where A is read in place from an image: A(i, k) = a[a_rows[i] + a_depths[k]], C(i, j) = c[c_rows[i] + j].
// C = finish(A B + (accumulate ? C : 0)), where the columns are the channels from `channel` on.
typedef struct {
    int64_t rows, depth, columns;
    const real *a;
    const int64_t *a_rows, *a_depths;
    const real *b;
    real *c;
    const int64_t *c_rows;
    int64_t channel;
    int64_t c_ahead; // From C to the next product's, which is fetched meanwhile with its addend; or 0.
    bool accumulate;
    const sg_finish *finish; // May be NULL.
    sg_forecast *forecast;
} sg_gathered_product;

void sg_multiply_gathered(const sg_gathered_product *product);

// Writes the offsets of `count` elements of three axes of an operand, in C order from element `first` on.
void sg_list_offsets(int64_t *offsets, const sg_array *array, int first_axis, int64_t first, int64_t count);

// Some of the weights, whose last four axes are (kernel height, kernel width, inputs, outputs).
typedef struct {
    const sg_array *weight;
    const real *first; // The first tap of the first of these inputs and outputs.
    int64_t inputs, outputs;
} sg_weight_block;

// Copies a block into one panel (inputs, outputs rounded up to whole vectors) for each tap, `tap_stride` apart.
void sg_fill_panels(real *panels, int64_t tap_stride, sg_weight_block block);

// Into how many tasks to cut some work: enough to share out evenly, and short enough for Ctrl-C to be noticed.
SG_INLINE int64_t sg_few_tasks(int64_t work, int64_t per_thread) {
    int64_t threads = sg_thread_count();
    return sg_greater(threads > 1 ? per_thread * threads : 1, work >> 26);
}

// The same, for `blocks` that share no work.
SG_INLINE int64_t sg_task_count(int64_t blocks, int64_t work) { return sg_lesser(blocks, sg_few_tasks(work, 12)); }
