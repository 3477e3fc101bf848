// The small steps between the passes over the pixels, in float64.
#include "channel_norm.h"

typedef struct {
    double first, second;
} sum_pair;

// One channel's total over the parts of sums (samples, parts, 2, channels).
static sum_pair total_of(const sg_array *sums, int64_t sample, int64_t channel) {
    int64_t parts = sums->shape[1], channels = sums->shape[3];
    const double *part = (const double *)sums->data + sample * parts * 2 * channels + channel;
    sum_pair total = {0, 0};
    for (int64_t i = 0; i < parts; i++, part += 2 * channels)
        total.first += part[0], total.second += part[channels];
    return total;
}

// One channel's sum of squared distances from `mean`, given each part's sum and its squared distances from its own
// mean.
static double squares_about(double mean, const sg_array *sums, int64_t sample, int64_t channel, int64_t pixels) {
    int64_t parts = sums->shape[1], channels = sums->shape[3], shortest = pixels / parts, longer = pixels % parts;
    const double *part = (const double *)sums->data + sample * parts * 2 * channels + channel;
    double total = 0;
    for (int64_t i = 0; i < parts; i++, part += 2 * channels) {
        double count = (double)shortest + (i < longer), gap = part[0] - mean * count;
        total += part[channels] + gap * (gap / count);
    }
    return total;
}

// Takes the indices of an operand with the channels on its last axis, and of a statistic.
static const char *check_groups(const sg_call *call, int with_channels, int with_groups) {
    const sg_array *channels = &call->operands[with_channels];
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(channels->shape[channels->rank - 1] % call->operands[with_groups].shape[1] == 0);
    return NULL;
}

static void run_statistics(const sg_call *call) {
    const sg_array *sums = &call->operands[2];
    real *means = call->operands[0].data, *variances = call->operands[1].data;
    int64_t groups = call->operands[0].shape[1], members = sums->shape[3] / groups;
    double count = (double)call->integers[0] * (double)members;
    for (int64_t sample = 0; sample < sums->shape[0]; sample++)
        for (int64_t group = 0; group < groups; group++) {
            double mean = 0, variance = 0;
            for (int64_t c = group * members; c < (group + 1) * members; c++)
                mean += total_of(sums, sample, c).first;
            mean /= count;
            for (int64_t c = group * members; c < (group + 1) * members; c++)
                variance += squares_about(mean, sums, sample, c, call->integers[0]);
            variance /= count;
            *means++ = (real)mean;
            *variances++ = variance < 0 ? 0 : (real)variance;
        }
}

static const char *check_statistics(sg_call *call) { return check_groups(call, 2, 0); }

// Gives means and variances from the moments. Integer: the pixels of a sample.
const sg_kernel sg_channel_statistics_kernel = {
    .name = "channel_statistics",
    .signature = "out real[samples groups] dense, out real[samples groups] dense, in f64[samples _ 2 _] dense",
    .integers = 1,
    .check = check_statistics,
    .run = run_statistics,
};

static void run_coefficients(const sg_call *call) {
    const sg_array *operands = call->operands;
    const real *means = operands[1].data, *variances = operands[2].data, *weight = operands[3].data,
               *bias = operands[4].data;
    int64_t channels = operands[3].size, groups = operands[1].shape[1], members = channels / groups;
    real *to = operands[0].data;
    for (int64_t sample = 0; sample < operands[0].shape[0]; sample++, to += 3 * channels)
        for (int64_t group = 0; group < groups; group++, means++, variances++) {
            double inverse = 1 / sqrt(*variances + call->reals[0]);
            for (int64_t c = group * members; c < (group + 1) * members; c++) {
                to[CENTRE * channels + c] = *means;
                to[SCALE * channels + c] = (real)(weight[c] * inverse);
                to[SHIFT * channels + c] = bias ? bias[c] : 0;
            }
        }
}

static const char *check_coefficients(sg_call *call) { return check_groups(call, 0, 1); }

// Operands: the coefficients, mean, variance, weight, bias. Real: epsilon.
const sg_kernel sg_channel_coefficients_kernel = {
    .name = "channel_coefficients",
    .signature = "out real[samples 3 channels] dense, in real[samples groups] dense, in real[samples groups] dense, "
                 "in real[channels] dense, in real[channels] dense optional",
    .reals = 1,
    .check = check_coefficients,
    .run = run_coefficients,
};

// A task takes every group, since it sums the weight's and the bias's gradients over the samples in its scratch.
static void corrections_task(const void *context, int64_t index, void *scratch) {
    (void)index;
    const sg_call *call = context;
    const sg_array *operands = call->operands, *sums = &operands[3];
    const real *variances = operands[4].data, *weight = operands[5].data;
    int64_t channels = sums->shape[3], groups = operands[4].shape[1], members = channels / groups;
    double count = (double)call->integers[0] * (double)members, *d_weight = scratch, *d_bias = d_weight + channels;
    memset(scratch, 0, 2 * (size_t)channels * sizeof(double));
    real *to = operands[0].data;
    for (int64_t sample = 0; sample < sums->shape[0]; sample++, to += 2 * channels)
        for (int64_t first = 0; first < channels; first += members) {
            double inverse = 1 / sqrt(*variances++ + call->reals[0]), slope = 0, offset = 0;
            for (int64_t c = first; c < first + members; c++) {
                sum_pair total = total_of(sums, sample, c);
                d_bias[c] += total.first, d_weight[c] += total.second * inverse;
                offset -= total.first * weight[c], slope -= total.second * weight[c];
            }
            for (int64_t c = first; c < first + members; c++) {
                to[SLOPE * channels + c] = (real)(slope * inverse * inverse * inverse / count);
                to[OFFSET * channels + c] = (real)(offset * inverse / count);
            }
        }
    for (int64_t c = 0; c < channels; c++) {
        ((real *)operands[1].data)[c] = (real)d_weight[c];
        ((real *)operands[2].data)[c] = (real)d_bias[c];
    }
}

static void run_corrections(const sg_call *call) {
    sg_parallel(call, 1, 0, 2 * (size_t)call->operands[1].size * sizeof(double), corrections_task, call);
}

static const char *check_corrections(sg_call *call) { return check_groups(call, 0, 4); }

// Operands: the corrections, the gradients of weight and bias, the gradient's sums, variance, weight.
// Integer: the pixels of a sample. Real: epsilon.
const sg_kernel sg_channel_corrections_kernel = {
    .name = "channel_corrections",
    .signature = "out real[samples 2 channels] dense, out real[channels] dense, out real[channels] dense, "
                 "in f64[samples _ 2 channels] dense, in real[samples _] dense, in real[channels] dense",
    .integers = 1,
    .reals = 1,
    .check = check_corrections,
    .run = run_corrections,
};

static void run_running_average(const sg_call *call) {
    real *running = call->operands[0].data;
    const real *latest = call->operands[1].data;
    double momentum = *(const real *)call->operands[2].data;
    for (int64_t c = 0; c < call->operands[0].size; c++)
        running[c] = (real)((1 - momentum) * running[c] + momentum * call->reals[0] * latest[c]);
}

// Moves the first operand towards the second times the real, by the third.
const sg_kernel sg_running_average_kernel = {
    .name = "running_average",
    .signature = "out real[channels] dense, in real[channels] dense, in real[]",
    .reals = 1,
    .run = run_running_average,
};
