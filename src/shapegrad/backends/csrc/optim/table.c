#include "kernel.h"

const sg_kernel *const sg_optim_kernels[] = {NULL};
