#include "kernel.h"

extern const sg_kernel sg_cholesky_kernel, sg_cholesky_gradient_kernel, sg_determinant_kernel, sg_lu_kernel,
    sg_lu_solve_kernel, sg_solve_triangular_kernel;

const sg_kernel *const sg_linalg_kernels[] = {
    &sg_cholesky_kernel,
    &sg_cholesky_gradient_kernel,
    &sg_determinant_kernel,
    &sg_lu_kernel,
    &sg_lu_solve_kernel,
    &sg_solve_triangular_kernel,
    NULL,
};
