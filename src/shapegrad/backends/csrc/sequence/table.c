#include "kernel.h"

extern const sg_kernel sg_attention_kernel;
extern const sg_kernel sg_attention_bias_kernel;
extern const sg_kernel sg_attention_decode_kernel;
extern const sg_kernel sg_attention_gradient_kernel;
extern const sg_kernel sg_attention_spans_kernel;
extern const sg_kernel sg_cross_entropy_kernel;
extern const sg_kernel sg_cross_entropy_gradient_kernel;
extern const sg_kernel sg_dropout_kernel;
extern const sg_kernel sg_row_norm_kernel;
extern const sg_kernel sg_row_norm_gradient_kernel;
extern const sg_kernel sg_recurrence_kernel;
extern const sg_kernel sg_recurrence_gradient_kernel;
extern const sg_kernel sg_softmax_kernel;
extern const sg_kernel sg_softmax_gradient_kernel;

const sg_kernel *const sg_sequence_kernels[] = {
    &sg_attention_kernel,
    &sg_attention_bias_kernel,
    &sg_attention_decode_kernel,
    &sg_attention_gradient_kernel,
    &sg_attention_spans_kernel,
    &sg_cross_entropy_kernel,
    &sg_cross_entropy_gradient_kernel,
    &sg_dropout_kernel,
    &sg_row_norm_kernel,
    &sg_row_norm_gradient_kernel,
    &sg_recurrence_kernel,
    &sg_recurrence_gradient_kernel,
    &sg_softmax_kernel,
    &sg_softmax_gradient_kernel,
    NULL,
};
