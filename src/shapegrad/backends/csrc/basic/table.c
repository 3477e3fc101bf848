#include "kernel.h"

extern const sg_kernel sg_copy_kernel, sg_elementwise_kernel, sg_indexed_kernel, sg_integers_kernel,
    sg_locate_extreme_kernel, sg_matmul_kernel, sg_matmul_pack_kernel, sg_narrow_matmul_kernel, sg_reduce_kernel;
extern const sg_kernel sg_dot_rows_kernel, sg_links_kernel, sg_scatter_rows_kernel;

const sg_kernel *const sg_basic_kernels[] = {
    &sg_copy_kernel,
    &sg_elementwise_kernel,
    &sg_locate_extreme_kernel,
    &sg_matmul_kernel,
    &sg_matmul_pack_kernel,
    &sg_reduce_kernel,
    &sg_scatter_rows_kernel,
    &sg_dot_rows_kernel,
#if !defined(SG_DOUBLE)
    &sg_indexed_kernel,
    &sg_integers_kernel,
    &sg_narrow_matmul_kernel,
    &sg_links_kernel,
#endif
    NULL,
};
