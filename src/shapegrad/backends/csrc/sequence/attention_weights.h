// From a query and a key to attention's weights. Backward works them out again, so both kernels start here.
#pragma once

#include "dropout.h"
#include "strips.h"

typedef struct {
    const sg_call *call;
    attention_sizes sizes;
    dropout_mask dropout;
    masking masking;
    real scale, fill;
    bool drops, backward;
    int64_t parts; // Forward deals each head's strips out to this many tasks.
} problem;

typedef struct {
    panel keys, values, queries, outputs; // The keys are scaled. In backward, `outputs` is their gradient.
    panel d_keys, d_values, d_queries;
    real *columns, *weights, *d_weights, *kept;
    size_t bytes;
} workspace;

static inline int64_t work_of(attention_sizes n) {
    double pairs = (double)n.heads * (double)n.targets * (double)n.sources;
    return (int64_t)fmin(pairs * ((double)(n.size + n.value_size) / 16 + EXP_WORK), SG_PARALLEL_WORK);
}

problem sg_read_attention(const sg_call *call, bool backward);

// Without `scratch`, this only counts the bytes.
workspace sg_lay_out_attention(const problem *p, char *scratch);

lookahead sg_look_ahead_to_head(const problem *p, int64_t head);

void sg_load_sources(const problem *p, const workspace *w, int64_t head);

strip sg_new_strip(const problem *p, int64_t head, int64_t first, lookahead *ahead);

// Fills w->weights, which each query's `normalizers` would scale to a sum of 1. It may find that more are visible.
void sg_weigh_strip(const problem *p, const workspace *w, strip *s, real normalizers[STRIP]);

// Zeroes `scores` where the bias hides a source.
void sg_clear_hidden(const problem *p, const strip *s, real *scores, int64_t lane);

// Multiplies `weights` by dropout's factors, and stores those in `kept` unless that is NULL.
void sg_drop_weights(const problem *p, const strip *s, real *weights, real *kept, int64_t lane);
