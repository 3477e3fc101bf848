// Scaled dot-product attention, fused per head, and the checks that all of its kernels share.
#include "attention_weights.h"

attention_sizes sg_attention_sizes(const sg_call *call) {
    const sg_array *query = &call->operands[QUERY], *value = &call->operands[VALUE];
    int axes = query->rank - 2;
    attention_sizes sizes = {
        .heads = 1,
        .group = query->shape[axes - 1],
        .targets = query->shape[axes],
        .sources = value->shape[axes],
        .size = query->shape[axes + 1],
        .value_size = value->shape[axes + 1],
    };
    for (int axis = 0; axis < axes; axis++)
        sizes.heads *= query->shape[axis];
    return sizes;
}

bool sg_is_stack(const sg_call *call, const sg_array *stack, int64_t rows, int64_t columns) {
    const sg_array *query = &call->operands[QUERY];
    int axes = query->rank - 2;
    return stack->rank == query->rank && memcmp(stack->shape, query->shape, (size_t)axes * sizeof(int64_t)) == 0 &&
           stack->shape[axes] == rows && stack->shape[axes + 1] == columns;
}

const char *sg_check_attention(sg_call *call) {
    const sg_array *operands = call->operands;
    SG_REQUIRE(operands[QUERY].rank >= 3 && operands[VALUE].rank == operands[QUERY].rank);
    attention_sizes n = sg_attention_sizes(call);
    SG_REQUIRE(sg_is_stack(call, &operands[KEY], n.sources, n.size));
    SG_REQUIRE(sg_is_stack(call, &operands[VALUE], n.sources, n.value_size));
    SG_REQUIRE(sg_is_stack(call, &operands[OUTPUT], n.targets, n.value_size));
    SG_REQUIRE(!operands[BIAS].data || sg_is_stack(call, &operands[BIAS], n.targets, n.sources));
    SG_REQUIRE(is_probability(call->reals[1]));
    return NULL;
}

const char *sg_check_strips(sg_call *call) {
    const char *problem = sg_check_attention(call);
    const sg_array *bias = &call->operands[BIAS], *spans = &call->operands[SPANS];
    if (problem || !bias->data)
        return problem;
    SG_REQUIRE(bias->strides[bias->rank - 2] == 0 || bias->strides[bias->rank - 2] == 1);
    SG_REQUIRE(spans->data && sg_is_stack(call, spans, sg_attention_sizes(call).targets, 2));
    return NULL;
}

// ---- Forward ----

static void forward_task(const void *context, int64_t task, void *scratch) {
    const problem *p = context;
    workspace w = sg_lay_out_attention(p, scratch);
    int64_t head = task / p->parts;
    head_matrix output = matrix_of(&p->call->operands[OUTPUT], head);
    lookahead ahead = sg_look_ahead_to_head(p, head + 1);
    sg_load_sources(p, &w, head);
    // Later causal strips cost more, so the parts take turns.
    for (int64_t first = task % p->parts * STRIP; first < p->sizes.targets; first += p->parts * STRIP) {
        strip s = sg_new_strip(p, head, first, &ahead);
        real normalizers[STRIP];
        sg_weigh_strip(p, &w, &s, normalizers);
        for (int64_t lane = 0; p->drops && lane < s.count; lane += SG_LANES)
            sg_drop_weights(p, &s, w.weights + lane, NULL, lane);
        sg_sum_over_sources(&s, w.outputs, w.weights, w.values);
        sg_store_rows(output, first, s.count, w.outputs, normalizers, 1);
    }
}

static void run_forward(const sg_call *call) {
    problem p = sg_read_attention(call, false);
    int64_t threads = sg_thread_count(), wanted = threads > 1 ? 4 * threads : 1;
    p.parts = sg_lesser(sg_divide_up(wanted, sg_greater(p.sizes.heads, 1)), sg_divide_up(p.sizes.targets, STRIP));
    sg_parallel(call, p.sizes.heads * p.parts, work_of(p.sizes), sg_lay_out_attention(&p, NULL).bytes, forward_task,
                &p);
}

const sg_kernel sg_attention_kernel = {
    .name = "attention",
    .signature = ATTENTION_INPUTS "out real[...] inner",
    .integers = 2,
    .reals = 3,
    .check = sg_check_strips,
    .run = run_forward,
};
