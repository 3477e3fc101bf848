// The gradients of attention's query, key and value, and optionally of its scores.
#include "attention_weights.h"

// Turns `d_weights` into the gradient of the scores, and `weights` into what multiplied the values.
static void differentiate_softmax(real *weights, real *d_weights, const real *kept, int64_t sources,
                                  sg_vec normalizer) {
    sg_vec sums[4] = {0};
    for (int64_t at = 0; at < sources * STRIP; at += UNROLLED * STRIP) {
        SG_UNROLL
        for (int i = 0; i < UNROLLED; i++)
            sums[i] = sg_fma(sg_load(weights + at + i * STRIP), sg_load(d_weights + at + i * STRIP), sums[i]);
    }
    sg_vec expected = ((sums[0] + sums[1]) + (sums[2] + sums[3])) * normalizer;
    for (int64_t at = 0; at < sources * STRIP; at += STRIP) {
        sg_vec weight = sg_load(weights + at) * normalizer;
        sg_store(d_weights + at, weight * (sg_load(d_weights + at) - expected));
        sg_store(weights + at, kept ? weight * sg_load(kept + at) : weight);
    }
}

static void store_score_gradients(const problem *p, const strip *s, const real *d_scores, int64_t lane) {
    head_matrix to = matrix_of(&p->call->operands[D_SCORES], s->head);
    real *rows = to.data + (s->first + lane) * to.row_stride;
    int64_t sources = p->sizes.sources, seen = sg_lesser(reach(s, lane + SG_LANES), sources);
    int64_t count = sg_lesser(s->count - lane, SG_LANES);
    sg_transpose(rows, to.row_stride, d_scores, STRIP, seen, count);
    for (int64_t row = 0; row < count; row++)
        memset(rows + row * to.row_stride + seen, 0, (size_t)(sources - seen) * sizeof(real));
}

static void differentiate_strip(const problem *p, const workspace *w, strip *s) {
    const sg_array *operands = p->call->operands;
    real normalizers[STRIP];
    sg_weigh_strip(p, w, s, normalizers);
    sg_load_rows(w->outputs, matrix_of(&operands[OUTPUT], s->head), s->first, s->count, SG_LANES, 1);
    sg_score_strip(s, w->d_weights, w->values, w->outputs, w->columns);
    for (int64_t lane = 0; lane < s->count; lane += SG_LANES) {
        real *kept = p->drops ? w->kept + lane : NULL;
        if (kept)
            sg_drop_weights(p, s, w->d_weights + lane, kept, lane);
        differentiate_softmax(w->weights + lane, w->d_weights + lane, kept, reach(s, lane + SG_LANES),
                              sg_load(normalizers + lane));
        if (p->masking == FILLED)
            sg_clear_hidden(p, s, w->d_weights + lane, lane);
        if (operands[D_SCORES].data)
            store_score_gradients(p, s, w->d_weights + lane, lane);
    }
    sg_sum_over_queries(s, w->d_values, w->weights, w->outputs);
    sg_sum_over_queries(s, w->d_keys, w->d_weights, w->queries);
    sg_sum_over_sources(s, w->d_queries, w->d_weights, w->keys);
    sg_store_rows(matrix_of(&operands[D_QUERY], s->head), s->first, s->count, w->d_queries, &(real){1}, 0);
}

// One task sums a key head's gradient over all of its queries, so the order is fixed.
static void backward_task(const void *context, int64_t key_head, void *scratch) {
    const problem *p = context;
    workspace w = sg_lay_out_attention(p, scratch);
    int64_t first_head = key_head * p->sizes.group, sources = p->sizes.sources;
    lookahead ahead = sg_look_ahead_to_head(p, first_head + p->sizes.group);
    sg_load_sources(p, &w, first_head);
    memset(w.d_keys.data, 0, (size_t)(sg_round_up(sources, BAND) * w.d_keys.width) * sizeof(real));
    memset(w.d_values.data, 0, (size_t)(sg_round_up(sources, BAND) * w.d_values.width) * sizeof(real));
    for (int64_t head = first_head; head < first_head + p->sizes.group; head++)
        for (int64_t first = 0; first < p->sizes.targets; first += STRIP) {
            strip s = sg_new_strip(p, head, first, &ahead);
            differentiate_strip(p, &w, &s);
        }
    sg_store_rows(matrix_of(&p->call->operands[D_KEY], first_head), 0, sources, w.d_keys, &p->scale, 0);
    sg_store_rows(matrix_of(&p->call->operands[D_VALUE], first_head), 0, sources, w.d_values, &(real){1}, 0);
}

static void run_backward(const sg_call *call) {
    problem p = sg_read_attention(call, true);
    int64_t key_heads = p.sizes.heads / sg_greater(p.sizes.group, 1);
    sg_parallel(call, key_heads, 2 * work_of(p.sizes), sg_lay_out_attention(&p, NULL).bytes, backward_task, &p);
}

static const char *check_backward(sg_call *call) {
    const sg_array *operands = call->operands;
    const char *problem = sg_check_strips(call);
    if (problem)
        return problem;
    attention_sizes n = sg_attention_sizes(call);
    for (int input = QUERY; input <= VALUE; input++)
        SG_REQUIRE(sg_same_shape(&operands[D_QUERY + input], &operands[input]));
    SG_REQUIRE(!operands[D_SCORES].data || sg_is_stack(call, &operands[D_SCORES], n.targets, n.sources));
    return NULL;
}

const sg_kernel sg_attention_gradient_kernel = {
    .name = "attention_gradient",
    .signature = ATTENTION_INPUTS "in real[...] inner, out real[...] inner, out real[...] inner, out real[...] inner,"
                                  "out real[...] inner optional",
    .integers = 2,
    .reals = 3,
    .check = check_backward,
    .run = run_backward,
};
