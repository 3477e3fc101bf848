// Attention for a few queries, as in decoding with a cache. The keys and values are read once, where they lie.
#include "attention.h"

// This many keys' products, or vectors of the result, are summed side by side to hide the latency of an addition.
enum { CHAINS = 4 };

SG_INLINE void dot_rows(real *dots, const real *query, const real *keys, int64_t stride, int64_t size, int count) {
    sg_vec sums[CHAINS] = {0};
    for (int64_t at = 0; at < size; at += SG_LANES) {
        SG_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = sg_fma(load_at(query, at, size), load_at(keys + i * stride, at, size), sums[i]);
    }
    SG_UNROLL
    for (int i = 0; i < count; i++)
        dots[i] = sg_sum_lanes(sums[i]);
}

static void find_scores(const sg_call *call, real *scores, int64_t head, int64_t target, int64_t sources) {
    const sg_array *operands = call->operands;
    head_matrix queries = matrix_of(&operands[QUERY], head), keys = matrix_of(&operands[KEY], head);
    const real *query = queries.data + target * queries.row_stride;
    int64_t size = operands[QUERY].shape[operands[QUERY].rank - 1], source = 0;
    for (; source + CHAINS <= sources; source += CHAINS)
        dot_rows(scores + source, query, keys.data + source * keys.row_stride, keys.row_stride, size, CHAINS);
    for (; source < sources; source++)
        dot_rows(scores + source, query, keys.data + source * keys.row_stride, 0, size, 1);
    for (int64_t at = 0; at < sources; at += SG_LANES)
        store_at(scores, at, sources, load_at(scores, at, sources) * (real)call->reals[0]);
    if (!operands[BIAS].data)
        return;
    head_matrix biases = matrix_of(&operands[BIAS], head);
    for (source = 0; source < sources; source++) {
        real bias = biases.data[target * biases.row_stride + source * biases.column_stride];
        scores[source] = bias == -INFINITY ? bias : scores[source] + bias;
    }
}

static void mix_values(real *output, const real *weights, head_matrix values, int64_t sources, int64_t size,
                       real normalizer) {
    for (int64_t at = 0; at < size; at += CHAINS * SG_LANES) {
        sg_vec sums[CHAINS] = {0};
        for (int64_t source = 0; source < sources; source++) {
            const real *value = values.data + source * values.row_stride;
            SG_UNROLL
            for (int i = 0; i < CHAINS; i++)
                if (at + i * SG_LANES < size)
                    sums[i] = sg_fma(sg_splat(weights[source]), load_at(value, at + i * SG_LANES, size), sums[i]);
        }
        SG_UNROLL
        for (int i = 0; i < CHAINS; i++)
            if (at + i * SG_LANES < size)
                store_at(output, at + i * SG_LANES, size, sums[i] * normalizer);
    }
}

static void decode_task(const void *context, int64_t head, void *scratch) {
    const sg_call *call = context;
    attention_sizes n = sg_attention_sizes(call);
    head_matrix values = matrix_of(&call->operands[VALUE], head), outputs = matrix_of(&call->operands[OUTPUT], head);
    real *scores = scratch;
    for (int64_t target = 0; target < n.targets; target++) {
        int64_t sources = call->integers[0] ? sg_lesser(target + 1, n.sources) : n.sources;
        find_scores(call, scores, head, target, sources);
        real peak = peak_of_row(scores, sources);
        real total = exponentiate_row(scores, scores, sources, peak == -INFINITY ? 0 : peak);
        mix_values(outputs.data + target * outputs.row_stride, scores, values, sources, n.value_size,
                   total == 0 ? 0 : 1 / total);
    }
}

static void run_decode(const sg_call *call) {
    attention_sizes n = sg_attention_sizes(call);
    size_t bytes = (size_t)(n.sources + 1) * sizeof(real);
    sg_parallel(call, n.heads, call->operands[KEY].size + call->operands[VALUE].size, bytes, decode_task, call);
}

static const char *check_decode(sg_call *call) {
    SG_REQUIRE(!call->operands[SEED].data);
    return sg_check_attention(call);
}

const sg_kernel sg_attention_decode_kernel = {
    .name = "attention_decode",
    .signature = ATTENTION_INPUTS "out real[...] inner",
    .integers = 1,
    .reals = 2,
    .check = check_decode,
    .run = run_decode,
};
