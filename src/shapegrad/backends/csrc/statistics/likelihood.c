// The negative log-likelihood of labels, summed or averaged. It reads one score in each row, so threads would not pay.
#include "../basic/dtypes.h"

static void run_likelihood(const sg_call *call) {
    const sg_array *scores = &call->operands[1], *labels = &call->operands[2];
    double total = 0;
    int64_t counted = 0;
    for (int64_t row = 0; row < labels->size; row++) {
        int64_t label = ((const int64_t *)labels->data)[row * labels->strides[0]];
        if (label == call->integers[0])
            continue;
        if (label < 0 || label >= scores->shape[1]) {
            sg_fail(call, SG_INDEX_ERROR, "label %lld is out of range for %lld classes", (long long)label,
                    (long long)scores->shape[1]);
            return;
        }
        int64_t offset = row * scores->strides[0] + label * scores->strides[1];
        double score;
        if (scores->dtype == SG_FLOAT32)
            score = ((const float *)scores->data)[offset];
        else
            sg_read_doubles(&score, (char *)scores->data + offset * sg_item_size(scores->dtype), 1, scores->dtype, 1);
        total -= score, counted++;
    }
    *(double *)call->operands[0].data = call->integers[1] ? total / (double)counted : total;
}

static const char *check_likelihood(sg_call *call) {
    SG_REQUIRE(call->operands[1].dtype < SG_COMPLEX64);
    return NULL;
}

// The integers are the label to ignore, and whether to average.
const sg_kernel sg_likelihood_kernel = {
    .name = "likelihood",
    .signature = "out f64[1], in any[rows _], in i64[rows]",
    .integers = 2,
    .check = check_likelihood,
    .run = run_likelihood,
};
