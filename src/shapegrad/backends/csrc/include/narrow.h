// The narrow floats, float16 and bfloat16. They are stored as 16 bits, and computed with as float32.
//
// Widening is exact. Narrowing rounds to nearest, ties to even, overflows to infinity and keeps NaN. Denormals of
// either type survive both, although kernels flush those of float32. Pass a constant `dtype` in an inner loop.
#pragma once

#include "simd.h"

typedef uint16_t sg_narrow;
typedef sg_narrow sg_narrow_vec __attribute__((vector_size(2 * SG_LANES), aligned(2), may_alias));

SG_INLINE sg_uvec sg_extend_bits(sg_narrow_vec x) {
#if defined(SG_AVX512)
    return (sg_uvec)_mm512_cvtepu16_epi32((__m256i)x);
#elif defined(SG_AVX2)
    return (sg_uvec)_mm256_cvtepu16_epi32((__m128i)x);
#elif defined(SG_NEON)
    return (sg_uvec)vmovl_u16((uint16x4_t)x);
#else
    return __builtin_convertvector(x, sg_uvec);
#endif
}

// Each lane must be below 2^16.
SG_INLINE sg_narrow_vec sg_pack_bits(sg_uvec x) {
#if defined(SG_AVX2)
    return (sg_narrow_vec)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
#else
    return __builtin_convertvector(x, sg_narrow_vec);
#endif
}

SG_INLINE sg_vec sg_from_float16(sg_narrow_vec x) {
#if defined(SG_AVX512)
    return _mm512_cvtph_ps((__m256i)x);
#elif defined(SG_AVX2)
    return _mm256_cvtph_ps((__m128i)x);
#elif defined(SG_NEON)
    return vcvt_f32_f16((float16x4_t)x);
#else
    sg_uvec bits = sg_extend_bits(x);
    sg_ivec magnitude = (sg_ivec)bits & 0x7FFF, rebias = (sg_ivec){0} + ((127 - 15) << 23);
    sg_vec normal = (sg_vec)((magnitude << 13) + rebias + (rebias & (magnitude >= 0x7C00)));
    return sg_copy_sign(sg_select(magnitude < 0x400, sg_to_float(magnitude) * 0x1p-24f, normal), (sg_vec)(bits << 16));
#endif
}

SG_INLINE sg_narrow_vec sg_to_float16(sg_vec x) {
#if defined(SG_AVX512)
    return (sg_narrow_vec)_mm512_maskz_cvtps_ph(0xFFFF, x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(SG_AVX2)
    return (sg_narrow_vec)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
#elif defined(SG_NEON)
    return (sg_narrow_vec)vcvt_f16_f32(x);
#else
    sg_vec magnitude = sg_min(sg_splat(0x1p16f), sg_abs(x)); // That one becomes infinity.
    sg_uvec bits = (sg_uvec)magnitude;
    sg_uvec normal = (bits - ((127 - 15) << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
    sg_uvec denormal = (sg_uvec)(magnitude + 0.5f) & 0x7FF; // The last place of 0.5 is that of a denormal.
    sg_vec number = sg_select(magnitude < 0x1p-14f, (sg_vec)denormal, (sg_vec)normal);
    sg_uvec unsigned_bits = (sg_uvec)sg_select(x != x, (sg_vec)((sg_uvec){0} + 0x7E00), number);
    return sg_pack_bits(unsigned_bits | ((sg_uvec)x >> 16 & 0x8000));
#endif
}

// A bfloat16 is the upper half of a float32.
SG_INLINE sg_vec sg_from_bfloat16(sg_narrow_vec x) { return (sg_vec)(sg_extend_bits(x) << 16); }

// In the upper half of each lane.
SG_INLINE sg_uvec sg_bfloat16_bits(sg_vec x) {
    sg_uvec bits = (sg_uvec)x, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    return (sg_uvec)sg_select(x != x, (sg_vec)(bits | 0x400000), (sg_vec)rounded); // Rounding could carry a NaN away.
}

SG_INLINE sg_narrow_vec sg_to_bfloat16(sg_vec x) { return sg_pack_bits(sg_bfloat16_bits(x) >> 16); }
SG_INLINE sg_vec sg_round_to_bfloat16(sg_vec x) { return (sg_vec)(sg_bfloat16_bits(x) & 0xFFFF0000); }

SG_INLINE sg_vec sg_load_narrow(const sg_narrow *from, sg_dtype dtype) {
    sg_narrow_vec x = *(const sg_narrow_vec *)from;
    return dtype == SG_FLOAT16 ? sg_from_float16(x) : sg_from_bfloat16(x);
}

SG_INLINE void sg_store_narrow(sg_narrow *to, sg_vec x, sg_dtype dtype) {
    *(sg_narrow_vec *)to = dtype == SG_FLOAT16 ? sg_to_float16(x) : sg_to_bfloat16(x);
}

// The first `count` lanes, and zeros, as sg_load_partial gives.
SG_INLINE sg_vec sg_load_narrow_partial(const sg_narrow *from, int64_t count, sg_dtype dtype) {
    if (count >= SG_LANES)
        return sg_load_narrow(from, dtype);
    sg_narrow lanes[SG_LANES] = {0};
    memcpy(lanes, from, (size_t)sg_greater(count, 0) * sizeof(sg_narrow));
    return sg_load_narrow(lanes, dtype);
}

SG_INLINE void sg_store_narrow_partial(sg_narrow *to, sg_vec x, int64_t count, sg_dtype dtype) {
    if (count >= SG_LANES) {
        sg_store_narrow(to, x, dtype);
    } else if (count > 0) {
        sg_narrow lanes[SG_LANES];
        sg_store_narrow(lanes, x, dtype);
        memcpy(to, lanes, (size_t)count * sizeof(sg_narrow));
    }
}
