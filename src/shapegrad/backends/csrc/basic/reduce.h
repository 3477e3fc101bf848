#pragma once

#include "real.h"

// The sum of adjacent elements, with the bits that the kernel "reduce" gives.
real sg_sum_line(const real *line, int64_t count);
