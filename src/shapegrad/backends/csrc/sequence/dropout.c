// Dropout with probability reals[0]. Applied to the gradient with the same key, it is its own backward.
#include "dropout.h"

#include "rows.h"

static void dropout_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    real *y = call->operands[0].data;
    const real *x = call->operands[1].data;
    dropout_mask mask = new_dropout_mask(call->operands[2].data, call->reals[0]);
    int64_t stop = sg_lesser((task + 1) * TASK_ELEMENTS, call->operands[1].size);
    for (int64_t at = task * TASK_ELEMENTS; at < stop; at += SG_LANES)
        store_at(y, at, stop, load_at(x, at, stop) * dropout_factors(mask, (sg_uvec)sg_iota() + (uint32_t)at));
}

static void run_dropout(const sg_call *call) {
    int64_t size = call->operands[1].size;
    sg_parallel(call, sg_divide_up(size, TASK_ELEMENTS), size * 2, 0, dropout_task, call);
}

static const char *check_dropout(sg_call *call) {
    SG_REQUIRE(is_probability(call->reals[0]));
    return NULL;
}

const sg_kernel sg_dropout_kernel = {
    .name = "dropout",
    .signature = "out real[size] dense, in real[size] dense, in u64[2] dense",
    .reals = 1,
    .check = check_dropout,
    .run = run_dropout,
};
