// Holds a step to what its kernel declares.
#pragma once

#include "kernel.h"

// Returns what is wrong, or NULL. Sets `call->written`, and `*culprit` to the operand at fault or -1.
const char *sg_check_step(const sg_kernel *kernel, sg_call *call, int *culprit);
