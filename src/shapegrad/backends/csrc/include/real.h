// The precision being compiled. Kernels are written once, over `real`, and the build sets SG_DOUBLE for float64.
#pragma once

#include "kernel.h"

// SG_PICK(a, b) is `a` in float32 and `b` in float64: SG_PICK(sqrtf, sqrt)(x).
#if defined(SG_DOUBLE)
#define SG_PICK(in_float32, in_float64) in_float64
#else
#define SG_PICK(in_float32, in_float64) in_float32
#endif

typedef SG_PICK(float, double) real;
typedef SG_PICK(int32_t, int64_t) sg_int; // As wide as a real.
typedef SG_PICK(uint32_t, uint64_t) sg_uint;

#define SG_REAL SG_PICK(SG_FLOAT32, SG_FLOAT64)
#define SG_REAL_BYTES SG_PICK(4, 8)
#define SG_FRACTION_BITS SG_PICK(23, 52)
#define SG_EXPONENT_BIAS SG_PICK(127, 1023)
#define SG_WHOLE SG_PICK(0x1p23f, 0x1p52) // From here up, a real has no fraction.

enum {
    SG_PACKING_FLOATS = SG_PACKING_BYTES / SG_REAL_BYTES,
    SG_CHAIN_FLOATS = SG_CHAIN_BYTES / SG_REAL_BYTES,
    SG_CACHE_LINE = 64,
    SG_FLOATS_PER_LINE = SG_CACHE_LINE / SG_REAL_BYTES,
};

// This thread's own: SG_PACKING_FLOATS for the GEMM, then SG_CHAIN_FLOATS.
SG_INLINE real *sg_thread_buffer(void) { return sg_runtime->thread_memory(); }
