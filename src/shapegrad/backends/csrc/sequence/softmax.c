// Softmax along rows, or with integers[0] its logarithm.
#include "rows.h"

static void softmax_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *outputs = &call->operands[0], *inputs = &call->operands[1];
    int64_t width = inputs->shape[1];
    span rows = rows_of_task(inputs, task);
    for (int64_t row = rows.start; row < rows.stop; row++) {
        const real *x = row_of(inputs, row);
        real *y = row_of(outputs, row);
        if (!call->integers[0]) {
            softmax_row(y, x, width, 1);
            continue;
        }
        real peak = peak_of_row(x, width), shift = SG_PICK(logf, log)(exponentiate_row(NULL, x, width, peak));
        for (int64_t at = 0; at < width; at += SG_LANES)
            store_at(y, at, width, load_at(x, at, width) - peak - shift);
    }
}

static void run_softmax(const sg_call *call) {
    const sg_array *x = &call->operands[1];
    sg_parallel(call, row_task_count(x), x->size * EXP_WORK, 0, softmax_task, call);
}

const sg_kernel sg_softmax_kernel = {
    .name = "softmax",
    .signature = "out real[rows width] inner, in real[rows width] inner",
    .integers = 1,
    .run = run_softmax,
};

static void softmax_gradient_row(real *dx, const real *dy, const real *y, int64_t width) {
    row_sum sum = {0};
    for (int64_t at = 0; at < width; at += SG_LANES)
        add_at(&sum, at, load_at(dy, at, width) * load_at(y, at, width));
    real expected = total_of(sum);
    for (int64_t at = 0; at < width; at += SG_LANES)
        store_at(dx, at, width, load_at(y, at, width) * (load_at(dy, at, width) - expected));
}

static void log_softmax_gradient_row(real *dx, const real *dy, const real *y, int64_t width) {
    real total = sum_of_row(dy, width);
    for (int64_t at = 0; at < width; at += SG_LANES)
        store_at(dx, at, width, load_at(dy, at, width) - sg_exp_nonpositive(load_at(y, at, width)) * total);
}

static void gradient_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *dx = &call->operands[0], *dy = &call->operands[1], *y = &call->operands[2];
    span rows = rows_of_task(y, task);
    for (int64_t row = rows.start; row < rows.stop; row++)
        if (call->integers[0])
            log_softmax_gradient_row(row_of(dx, row), row_of(dy, row), row_of(y, row), y->shape[1]);
        else
            softmax_gradient_row(row_of(dx, row), row_of(dy, row), row_of(y, row), y->shape[1]);
}

static void run_gradient(const sg_call *call) {
    const sg_array *y = &call->operands[2];
    sg_parallel(call, row_task_count(y), y->size * 2, 0, gradient_task, call);
}

const sg_kernel sg_softmax_gradient_kernel = {
    .name = "softmax_gradient",
    .signature = "out real[rows width] inner, in real[rows width] inner, in real[rows width] inner",
    .integers = 1,
    .run = run_gradient,
};
