#include "kernel.h"

extern const sg_kernel sg_distances_kernel, sg_distances_gradient_kernel, sg_fourier_kernel, sg_likelihood_kernel,
    sg_normal_kernel, sg_permutation_kernel, sg_ranks_kernel, sg_scan_kernel, sg_uniform_kernel;

const sg_kernel *const sg_statistics_kernels[] = {
    &sg_distances_kernel,
    &sg_distances_gradient_kernel,
    &sg_fourier_kernel,
    &sg_scan_kernel,
#if !defined(SG_DOUBLE)
    &sg_likelihood_kernel,
    &sg_normal_kernel,
    &sg_permutation_kernel,
    &sg_ranks_kernel,
    &sg_uniform_kernel,
#endif
    NULL,
};
