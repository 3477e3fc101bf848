// Kernels round to nearest, never trap, and treat denormals as zero, which would otherwise slow a long run many times.
#pragma once

#include <stdint.h>

typedef uint64_t sg_float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>
// MXCSR: flush to zero, denormals are zero, all exceptions masked. Its flags are restored along with its settings.
#define SG_KERNEL_FLOAT_MODE 0x9FC0u
#define SG_FLOAT_FLAGS 0x3Fu // Raising a flag that is clear takes a slow path, so kernels inherit them.
static inline sg_float_mode sg_get_float_mode(void) { return _mm_getcsr(); }
static inline void sg_set_float_mode(sg_float_mode mode) { _mm_setcsr((unsigned)mode); }
#elif defined(__aarch64__)
// FPCR: flush to zero.
#define SG_KERNEL_FLOAT_MODE (1u << 24)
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
