#include "kernel.h"

const sg_kernel *const sg_sequence_kernels[] = {NULL};
