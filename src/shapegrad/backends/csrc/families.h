// Every kernel. Each family's folder lists its own in table.c, and each list ends with NULL.
#pragma once

#include "kernel.h"

extern const sg_kernel *const sg_basic_kernels[];
extern const sg_kernel *const sg_linalg_kernels[];
extern const sg_kernel *const sg_optim_kernels[];
extern const sg_kernel *const sg_sequence_kernels[];
extern const sg_kernel *const sg_statistics_kernels[];
extern const sg_kernel *const sg_vision_kernels[];

static const sg_kernel *const *const sg_families[] = {
    sg_basic_kernels,
    sg_linalg_kernels,
    sg_optim_kernels,
    sg_sequence_kernels,
    sg_statistics_kernels,
    sg_vision_kernels,
    NULL,
};
