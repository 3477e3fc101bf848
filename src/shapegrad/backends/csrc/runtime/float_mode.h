// Kernels round to nearest and never trap. In float32 they treat denormals as zero, which would otherwise slow a long
// run many times. Float64 is chosen for its accuracy, so it keeps them.
#pragma once

#include "kernel.h"

typedef uint64_t sg_float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>
// MXCSR: all exceptions masked; flush to zero, denormals are zero. Its flags are restored along with its settings.
#define SG_IEEE_MODE 0x1F80u
#define SG_FLUSH_DENORMALS 0x8040u
#define SG_FLOAT_FLAGS 0x3Fu // Raising a flag that is clear takes a slow path, so kernels inherit them.
static inline sg_float_mode sg_get_float_mode(void) { return _mm_getcsr(); }
static inline void sg_set_float_mode(sg_float_mode mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
// FPCR.
#define SG_IEEE_MODE 0u
#define SG_FLUSH_DENORMALS (1u << 24)
#define SG_FLOAT_FLAGS 0u
static inline sg_float_mode sg_get_float_mode(void) {
    sg_float_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void sg_set_float_mode(sg_float_mode mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
#error "shapegrad's kernels run on x86-64 and 64-bit Arm"
#endif

static inline void sg_use_kernel_mode(sg_dtype precision) {
    sg_float_mode current = sg_get_float_mode();
    sg_float_mode wanted =
        SG_IEEE_MODE | (precision == SG_FLOAT64 ? 0 : SG_FLUSH_DENORMALS) | (current & SG_FLOAT_FLAGS);
    if (wanted != current)
        sg_set_float_mode(wanted);
}
