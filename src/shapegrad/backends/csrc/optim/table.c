#include "kernel.h"

extern const sg_kernel sg_sgd_kernel, sg_adam_kernel, sg_rmsprop_kernel;
extern const sg_kernel sg_sum_squares_kernel, sg_root_of_sum_kernel, sg_scale_down_kernel;

const sg_kernel *const sg_optim_kernels[] = {
    &sg_sgd_kernel,
    &sg_adam_kernel,
    &sg_rmsprop_kernel,
    &sg_sum_squares_kernel,
    &sg_root_of_sum_kernel,
    &sg_scale_down_kernel,
    NULL,
};
