#include "kernel.h"

const sg_kernel *const sg_vision_kernels[] = {NULL};
