// Layer norm of rows, or without integers[0] RMS norm, which leaves the mean in. reals[0] is epsilon.
#include "rows.h"

// A row's passes wait for each other's sums. Each pass goes over this many rows, so that the waits overlap.
enum { BLOCK_ROWS = 8 };

static void find_means(real means[BLOCK_ROWS], const sg_array *x, int64_t first, int count, bool centered) {
    int64_t width = x->shape[1];
    for (int i = 0; i < count; i++)
        means[i] = centered ? sum_of_row(row_of(x, first + i), width) / (real)width : 0;
}

SG_INLINE real inverse_deviation(row_sum squares, int64_t width, real epsilon) {
    return 1 / SG_PICK(sqrtf, sqrt)(total_of(squares) / (real)width + epsilon);
}

SG_INLINE sg_vec weight_at(const real *weight, int64_t at, int64_t width) {
    return weight ? load_at(weight, at, width) : sg_splat(1);
}

static void normalize_block(const sg_call *call, int64_t first, int count) {
    const sg_array outputs = call->operands[0], inputs = call->operands[1];
    const real *weight = call->operands[2].data, *bias = call->operands[3].data;
    int64_t width = inputs.shape[1];
    real means[BLOCK_ROWS], scales[BLOCK_ROWS];
    find_means(means, &inputs, first, count, call->integers[0]);
    for (int i = 0; i < count; i++) {
        const real *x = row_of(&inputs, first + i);
        row_sum squares = {0};
        for (int64_t at = 0; at < width; at += SG_LANES) {
            sg_vec deviation = within(at, width, load_at(x, at, width) - means[i]);
            add_at(&squares, at, deviation * deviation);
        }
        scales[i] = inverse_deviation(squares, width, (real)call->reals[0]);
    }
    for (int i = 0; i < count; i++) {
        const real *x = row_of(&inputs, first + i);
        real *y = row_of(&outputs, first + i), mean = means[i], scale = scales[i];
        for (int64_t at = 0; at < width; at += SG_LANES) {
            sg_vec unit = (load_at(x, at, width) - mean) * scale;
            sg_vec shift = bias ? load_at(bias, at, width) : sg_zero();
            store_at(y, at, width, sg_fma(unit, weight_at(weight, at, width), shift));
        }
    }
}

static void norm_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    span rows = rows_of_task(&call->operands[1], task);
    for (int64_t row = rows.start; row < rows.stop; row += BLOCK_ROWS)
        normalize_block(call, row, (int)sg_lesser(BLOCK_ROWS, rows.stop - row));
}

static void run_norm(const sg_call *call) {
    const sg_array *x = &call->operands[1];
    sg_parallel(call, row_task_count(x), x->size * 2, 0, norm_task, call);
}

const sg_kernel sg_row_norm_kernel = {
    .name = "row_norm",
    .signature = "out real[rows width] inner, in real[rows width] inner,"
                 "in real[width] dense optional, in real[width] dense optional", // The weight and the bias.
    .integers = 1,
    .reals = 1,
    .run = run_norm,
};

// Each task sums its rows' share of D_WEIGHT and D_BIAS into its part of PARTIALS. ADDEND is added to DX.
enum { DX, D_WEIGHT, D_BIAS, PARTIALS, DY, X, WEIGHT, ADDEND };

// dx = scale * dy * weight - offset - slope * (x - mean).
typedef struct {
    real means[BLOCK_ROWS], scales[BLOCK_ROWS], offsets[BLOCK_ROWS], slopes[BLOCK_ROWS];
} coefficients;

static void find_coefficients(coefficients *c, const sg_call *call, int64_t first, int count) {
    const sg_array *operands = call->operands;
    const real *weight = operands[WEIGHT].data;
    int64_t width = operands[X].shape[1];
    bool centered = call->integers[0];
    find_means(c->means, &operands[X], first, count, centered);
    for (int i = 0; i < count; i++) {
        const real *x = row_of(&operands[X], first + i), *dy = row_of(&operands[DY], first + i);
        row_sum squares = {0}, total = {0}, moment = {0};
        for (int64_t at = 0; at < width; at += SG_LANES) {
            sg_vec deviation = within(at, width, load_at(x, at, width) - c->means[i]);
            sg_vec d_unit = load_at(dy, at, width) * weight_at(weight, at, width);
            add_at(&squares, at, deviation * deviation);
            add_at(&total, at, d_unit);
            add_at(&moment, at, d_unit * deviation);
        }
        real scale = inverse_deviation(squares, width, (real)call->reals[0]), share = scale / (real)width;
        c->scales[i] = scale;
        c->offsets[i] = centered ? total_of(total) * share : 0;
        c->slopes[i] = total_of(moment) * share * scale * scale;
    }
}

static void differentiate_block(const sg_call *call, int64_t first, int count, real *partial) {
    const sg_array *operands = call->operands;
    const real *x = row_of(&operands[X], first), *dy = row_of(&operands[DY], first), *weight = operands[WEIGHT].data;
    const real *addend = operands[ADDEND].data ? row_of(&operands[ADDEND], first) : NULL;
    real *dx = row_of(&operands[DX], first);
    int64_t width = operands[X].shape[1], x_stride = operands[X].strides[0], dy_stride = operands[DY].strides[0];
    coefficients c;
    find_coefficients(&c, call, first, count);
    for (int64_t at = 0; at < width; at += SG_LANES) {
        sg_vec gain = weight_at(weight, at, width), d_weight = sg_zero(), d_bias = sg_zero();
        for (int i = 0; i < count; i++) {
            sg_vec deviation = load_at(x + i * x_stride, at, width) - c.means[i];
            sg_vec incoming = load_at(dy + i * dy_stride, at, width), scaled = incoming * c.scales[i];
            sg_vec result = scaled * gain - sg_fma(deviation, sg_splat(c.slopes[i]), sg_splat(c.offsets[i]));
            store_at(dx + i * width, at, width, addend ? result + load_at(addend + i * width, at, width) : result);
            d_weight = sg_fma(scaled, deviation, d_weight);
            d_bias += incoming;
        }
        if (partial) {
            store_at(partial, at, width, load_at(partial, at, width) + d_weight);
            store_at(partial + width, at, width, load_at(partial + width, at, width) + d_bias);
        }
    }
}

static int64_t part_count(const sg_call *call) {
    const sg_array *partials = &call->operands[PARTIALS];
    return partials->data ? partials->shape[0] : row_task_count(&call->operands[X]);
}

static void gradient_task(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *x = &call->operands[X], *partials = &call->operands[PARTIALS];
    real *partial = partials->data ? row_of(partials, part) : NULL;
    if (partial)
        memset(partial, 0, 2 * (size_t)x->shape[1] * sizeof(real));
    int64_t parts = part_count(call), stop = sg_part_start(x->shape[0], parts, part + 1);
    for (int64_t row = sg_part_start(x->shape[0], parts, part); row < stop; row += BLOCK_ROWS)
        differentiate_block(call, row, (int)sg_lesser(BLOCK_ROWS, stop - row), partial);
}

static void run_gradient(const sg_call *call) {
    const sg_array *operands = call->operands;
    int64_t width = operands[X].shape[1], parts = part_count(call);
    sg_parallel(call, parts, operands[X].size * 3, 0, gradient_task, call);
    for (int which = 0; which < 2 && operands[PARTIALS].data; which++)
        for (int64_t at = 0; at < width; at += SG_LANES) {
            sg_vec sum = sg_zero();
            for (int64_t part = 0; part < parts; part++)
                sum += load_at(row_of(&operands[PARTIALS], part) + which * width, at, width);
            store_at(operands[D_WEIGHT + which].data, at, width, sum);
        }
}

static const char *check_gradient(sg_call *call) {
    const sg_array *operands = call->operands;
    SG_REQUIRE(!operands[PARTIALS].data || (operands[D_WEIGHT].data && operands[D_BIAS].data));
    return NULL;
}

const sg_kernel sg_row_norm_gradient_kernel = {
    .name = "row_norm_gradient",
    .signature = "out real[rows width] dense, out real[width] dense optional, out real[width] dense optional,"
                 "out real[_ 2 width] dense optional, in real[rows width] inner, in real[rows width] inner,"
                 "in real[width] dense optional, in real[rows width] dense optional",
    .integers = 1,
    .reals = 1,
    .check = check_gradient,
    .run = run_gradient,
};
