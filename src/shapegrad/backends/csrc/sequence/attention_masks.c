// Puts a mask into the forms that the attention kernels read.
#include "rows.h"

static void bias_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    real *bias = call->operands[0].data;
    const uint8_t *allowed = call->operands[1].data;
    static const real choices[2] = {-INFINITY, 0};
    int64_t stop = sg_lesser((task + 1) * TASK_ELEMENTS, call->operands[0].size);
    for (int64_t at = task * TASK_ELEMENTS; at < stop; at++)
        bias[at] = choices[allowed[at] != 0];
}

static void run_bias(const sg_call *call) {
    int64_t size = call->operands[0].size;
    sg_parallel(call, sg_divide_up(size, TASK_ELEMENTS), size, 0, bias_task, call);
}

const sg_kernel sg_attention_bias_kernel = {
    .name = "attention_bias",
    .signature = "out real[size] dense, in bool[size] dense",
    .run = run_bias,
};

// A causal or padding mask leaves one run of sources alone, and hides another. Neither then needs a look at the bias.
static void spans_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *mask = &call->operands[1];
    span rows = rows_of_task(mask, task);
    for (int64_t row = rows.start; row < rows.stop; row++) {
        int64_t clear = 0, visible = mask->shape[1], step = mask->strides[1];
        if (mask->dtype == SG_BOOL) {
            const uint8_t *allowed = (const uint8_t *)mask->data + row * mask->strides[0];
            while (clear < visible && allowed[clear * step])
                clear++;
            while (visible > clear && !allowed[(visible - 1) * step])
                visible--;
        } else {
            const real *bias = row_of(mask, row);
            while (clear < visible && bias[clear * step] == 0)
                clear++;
            while (visible > clear && bias[(visible - 1) * step] == -INFINITY)
                visible--;
        }
        int64_t *found = (int64_t *)call->operands[0].data + 2 * row;
        found[0] = clear, found[1] = visible;
    }
}

static void run_spans(const sg_call *call) {
    sg_parallel(call, row_task_count(&call->operands[1]), call->operands[1].size, 0, spans_task, call);
}

static const char *check_spans(sg_call *call) {
    SG_REQUIRE(call->operands[1].dtype == SG_BOOL || call->operands[1].dtype == SG_REAL);
    return NULL;
}

const sg_kernel sg_attention_spans_kernel = {
    .name = "attention_spans",
    .signature = "out i64[rows 2] dense, in any[rows _]",
    .check = check_spans,
    .run = run_spans,
};
