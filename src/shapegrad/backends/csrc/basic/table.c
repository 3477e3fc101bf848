#include "kernel.h"

extern const sg_kernel sg_copy_kernel;

const sg_kernel *const sg_basic_kernels[] = {&sg_copy_kernel, NULL};
