// The operands that the attention kernels share.
//
// Each is a stack of matrices, one for each query head, under the same leading axes. The last of those axes runs over
// the query heads that share one key and value. integers[0]: whether attention is causal. reals: scale, dropout.
// The kernels that work in strips also take a `masking` as integers[1], and the score of a hidden source as reals[2].
#pragma once

#include "rows.h"

enum {
    QUERY,  // (targets, size)
    KEY,    // (sources, size)
    VALUE,  // (sources, value_size)
    BIAS,   // (targets, sources), added to the scores; -inf hides a source. Optional.
    SPANS,  // (targets, 2): the bias is 0 before the first of these sources, and -inf from the second on. Optional.
    SEED,   // Dropout's key. Optional.
    OUTPUT, // (targets, value_size). Backward reads its gradient here.
};
enum { D_QUERY = OUTPUT + 1, D_KEY, D_VALUE, D_SCORES }; // Backward's results. The last is optional.
#define ATTENTION_INPUTS                                                                                              \
    "in real[...] inner, in real[...] inner, in real[...] inner, in real[...] optional, in i64[...] inner optional, " \
    "in u64[2] dense optional,"

// Attention that was written out by hand keeps its meaning: no query gets zeros for seeing nothing.
typedef enum {
    BLIND_IS_ZERO,
    ADDED,  // softmax(scores + bias)
    FILLED, // softmax(where(mask, scores, fill)), so no gradient reaches a hidden score.
} masking;

typedef struct {
    int64_t heads, group, targets, sources, size, value_size;
} attention_sizes;

typedef struct {
    real *data;
    int64_t row_stride, column_stride;
} head_matrix;

static inline head_matrix matrix_of(const sg_array *stack, int64_t head) {
    int axes = stack->rank - 2;
    return (head_matrix){(real *)stack->data + sg_offset(stack, axes, head), stack->strides[axes],
                         stack->strides[axes + 1]};
}

attention_sizes sg_attention_sizes(const sg_call *call);
const char *sg_check_attention(sg_call *call);
const char *sg_check_strips(sg_call *call); // Also that the bias is adjacent along the targets.

// Whether `stack` has the query's leading axes, and then these two.
bool sg_is_stack(const sg_call *call, const sg_array *stack, int64_t rows, int64_t columns);
