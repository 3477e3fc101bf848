// One vector type for every instruction set and precision.
//
// These are the compiler's own vector types, so + - * / and comparisons work on them, also with a real on one side,
// and v[i] is a lane. A comparison gives an sg_ivec of all-ones or zero lanes. A cast between vector types keeps the
// bits. The compiler never fuses a multiply with an add: write sg_fma.
#pragma once

#include <math.h>
#include <string.h>

#include "intrinsics.h"
#include "real.h"

#if defined(SG_AVX512)
#define SG_VECTOR_BYTES 64
#define SG_REGISTERS 32
#elif defined(SG_AVX2)
#define SG_VECTOR_BYTES 32
#define SG_REGISTERS 16
#elif defined(SG_NEON)
#define SG_VECTOR_BYTES 16
#define SG_REGISTERS 32
#else
#define SG_VECTOR_BYTES 16
#define SG_REGISTERS 16
#endif
#define SG_LANES (SG_VECTOR_BYTES / SG_REAL_BYTES) // From 2 to 16.

// Before a loop with a constant count, so that arrays of vectors which it indexes can live in registers.
#if defined(__clang__)
// Without "full", clang unrolls a part of the loop before inlining tells it the count, and leaves the rest.
#define SG_UNROLL _Pragma("clang loop unroll(full)")
#else
#define SG_UNROLL _Pragma("GCC unroll 24")
#endif

typedef real sg_vec __attribute__((vector_size(SG_VECTOR_BYTES)));
typedef sg_int sg_ivec __attribute__((vector_size(SG_VECTOR_BYTES)));
typedef sg_uint sg_uvec __attribute__((vector_size(SG_VECTOR_BYTES)));
typedef real sg_unaligned_vec __attribute__((vector_size(SG_VECTOR_BYTES), aligned(SG_REAL_BYTES), may_alias));

SG_INLINE sg_vec sg_zero(void) { return (sg_vec){0}; }
SG_INLINE sg_vec sg_splat(real x) { return x - sg_zero(); } // Unlike x + 0, this keeps -0 and costs nothing.
SG_INLINE sg_vec sg_load(const real *from) { return *(const sg_unaligned_vec *)from; }
SG_INLINE void sg_store(real *to, sg_vec x) { *(sg_unaligned_vec *)to = x; }
SG_INLINE sg_vec sg_to_float(sg_ivec x) { return __builtin_convertvector(x, sg_vec); }
SG_INLINE sg_ivec sg_truncate(sg_vec x) { return __builtin_convertvector(x, sg_ivec); }
SG_INLINE sg_vec sg_abs(sg_vec x) { return (sg_vec)((sg_ivec)x & SG_PICK(INT32_MAX, INT64_MAX)); }

// 0, 1, 2, ...
SG_INLINE sg_ivec sg_iota(void) {
    static const sg_int lanes[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    sg_ivec result;
    memcpy(&result, lanes, sizeof result);
    return result;
}

// `x` where the mask is set, and +0 elsewhere.
SG_INLINE sg_vec sg_keep(sg_ivec mask, sg_vec x) { return (sg_vec)(mask & (sg_ivec)x); }

SG_INLINE sg_vec sg_select(sg_ivec mask, sg_vec yes, sg_vec no) {
#if defined(SG_AVX2)
    return SG_PICK(_mm256_blendv_ps, _mm256_blendv_pd)(no, yes, (sg_vec)mask);
#else
    return (sg_vec)((mask & (sg_ivec)yes) | (~mask & (sg_ivec)no));
#endif
}

SG_INLINE sg_vec sg_copy_sign(sg_vec magnitude, sg_vec sign) {
    return (sg_vec)((sg_ivec)sg_abs(magnitude) | ((sg_ivec)sign & SG_PICK(INT32_MIN, INT64_MIN)));
}

// a * b + c. The portable build rounds twice.
SG_INLINE sg_vec sg_fma(sg_vec a, sg_vec b, sg_vec c) {
#if defined(SG_AVX512)
    return SG_PICK(_mm512_fmadd_ps, _mm512_fmadd_pd)(a, b, c);
#elif defined(SG_AVX2)
    return SG_PICK(_mm256_fmadd_ps, _mm256_fmadd_pd)(a, b, c);
#elif defined(SG_NEON)
    return SG_PICK(vfmaq_f32, vfmaq_f64)(c, a, b);
#else
    return a * b + c;
#endif
}

// a > b ? a : b, so `b` if either is NaN: sg_max(sg_zero(), x) keeps a NaN in x.
SG_INLINE sg_vec sg_max(sg_vec a, sg_vec b) {
#if defined(SG_AVX512)
    return SG_PICK(_mm512_max_ps, _mm512_max_pd)(a, b);
#elif defined(SG_AVX2)
    return SG_PICK(_mm256_max_ps, _mm256_max_pd)(a, b);
#elif defined(__SSE2__)
    return SG_PICK(_mm_max_ps, _mm_max_pd)(a, b);
#else
    return sg_select(a > b, a, b);
#endif
}

// a < b ? a : b, so `b` if either is NaN.
SG_INLINE sg_vec sg_min(sg_vec a, sg_vec b) {
#if defined(SG_AVX512)
    return SG_PICK(_mm512_min_ps, _mm512_min_pd)(a, b);
#elif defined(SG_AVX2)
    return SG_PICK(_mm256_min_ps, _mm256_min_pd)(a, b);
#elif defined(__SSE2__)
    return SG_PICK(_mm_min_ps, _mm_min_pd)(a, b);
#else
    return sg_select(a < b, a, b);
#endif
}

// As NumPy's: NaN if either is.
SG_INLINE sg_vec sg_maximum(sg_vec a, sg_vec b) { return sg_select(a != a, a, sg_max(a, b)); }
SG_INLINE sg_vec sg_minimum(sg_vec a, sg_vec b) { return sg_select(a != a, a, sg_min(a, b)); }

SG_INLINE sg_vec sg_sqrt(sg_vec x) {
#if defined(SG_AVX512)
    return SG_PICK(_mm512_sqrt_ps, _mm512_sqrt_pd)(x);
#elif defined(SG_AVX2)
    return SG_PICK(_mm256_sqrt_ps, _mm256_sqrt_pd)(x);
#elif defined(SG_NEON)
    return SG_PICK(vsqrtq_f32, vsqrtq_f64)(x);
#elif defined(__SSE2__)
    return SG_PICK(_mm_sqrt_ps, _mm_sqrt_pd)(x);
#else
    for (int lane = 0; lane < SG_LANES; lane++)
        x[lane] = SG_PICK(sqrtf, sqrt)(x[lane]);
    return x;
#endif
}

// The first `count` lanes, and zeros. Touches no memory past them. A count of SG_LANES or more loads a whole vector.
SG_INLINE sg_vec sg_load_partial(const real *from, int64_t count) {
    if (count >= SG_LANES)
        return sg_load(from);
#if defined(SG_AVX512)
    return SG_PICK(_mm512_maskz_loadu_ps, _mm512_maskz_loadu_pd)((__mmask16)((1u << sg_greater(count, 0)) - 1), from);
#elif defined(SG_AVX2)
    return SG_PICK(_mm256_maskload_ps, _mm256_maskload_pd)(from, (__m256i)(sg_iota() < (int32_t)count));
#elif SG_LANES == 2
    return (sg_vec){count > 0 ? from[0] : 0, 0};
#else
    return (sg_vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
#endif
}

// The same, with `fill` in the other lanes.
SG_INLINE sg_vec sg_load_padded(const real *from, int64_t count, real fill) {
    if (count >= SG_LANES)
        return sg_load(from);
    return sg_select(sg_iota() < (int32_t)count, sg_load_partial(from, count), sg_splat(fill));
}

// Stores the first `count` lanes: all of them if count >= SG_LANES, none if count <= 0.
SG_INLINE void sg_store_partial(real *to, sg_vec x, int64_t count) {
    if (count >= SG_LANES) {
        sg_store(to, x);
    } else if (count > 0) {
#if defined(SG_AVX512)
        SG_PICK(_mm512_mask_storeu_ps, _mm512_mask_storeu_pd)(to, (__mmask16)((1u << count) - 1), x);
#elif defined(SG_AVX2)
        // AMD's masked store is microcoded, and slower than these branches.
        __m128 part = _mm256_castps256_ps128((__m256)x);
        if (count & SG_LANES / 2) {
            _mm_storeu_ps((float *)to, part);
            part = _mm256_extractf128_ps((__m256)x, 1), to += SG_LANES / 2;
        }
        if (count & SG_LANES / 4) {
            memcpy(to, &part, sizeof part / 2);
            part = _mm_movehl_ps(part, part), to += SG_LANES / 4;
        }
        if (count & SG_LANES / 8)
            _mm_store_ss((float *)to, part);
#else
        SG_UNROLL
        for (int lane = 0; lane < SG_LANES - 1; lane++)
            if (lane < count)
                to[lane] = x[lane];
#endif
    }
}

// Two vectors' lanes in turn: a0 b0 a1 b1 ... from their lower halves, or from their upper halves.
#if SG_LANES == 16
#define SG_ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define SG_ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif SG_LANES == 8
#define SG_ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define SG_ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#elif SG_LANES == 4
#define SG_ZIP_LOW 0, 4, 1, 5
#define SG_ZIP_HIGH 2, 6, 3, 7
#else
#define SG_ZIP_LOW 0, 2
#define SG_ZIP_HIGH 1, 3
#endif
#if defined(__clang__)
#define SG_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SG_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (sg_ivec){__VA_ARGS__})
#endif

// Combines all lanes with `op` as a tree, leaving the result in lane 0 of `x`.
#if SG_LANES == 16
#define SG_FOLD(x, op)                                                                 \
    x = op(x, SG_SHUFFLE(x, x, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7)), \
    x = op(x, SG_SHUFFLE(x, x, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11)), \
    x = op(x, SG_SHUFFLE(x, x, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13)), \
    x = op(x, SG_SHUFFLE(x, x, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14))
#elif SG_LANES == 8
#define SG_FOLD(x, op)                                                                                        \
    x = op(x, SG_SHUFFLE(x, x, 4, 5, 6, 7, 0, 1, 2, 3)), x = op(x, SG_SHUFFLE(x, x, 2, 3, 0, 1, 6, 7, 4, 5)), \
    x = op(x, SG_SHUFFLE(x, x, 1, 0, 3, 2, 5, 4, 7, 6))
#elif SG_LANES == 4
#define SG_FOLD(x, op) x = op(x, SG_SHUFFLE(x, x, 2, 3, 0, 1)), x = op(x, SG_SHUFFLE(x, x, 1, 0, 3, 2))
#else
#define SG_FOLD(x, op) x = op(x, SG_SHUFFLE(x, x, 1, 0))
#endif

SG_INLINE sg_vec sg_add(sg_vec a, sg_vec b) { return a + b; }
SG_INLINE real sg_sum_lanes(sg_vec x) { return (SG_FOLD(x, sg_add))[0]; }
SG_INLINE real sg_max_lanes(sg_vec x) { return (SG_FOLD(x, sg_maximum))[0]; } // NaN if any lane is.
SG_INLINE real sg_min_lanes(sg_vec x) { return (SG_FOLD(x, sg_minimum))[0]; }

SG_INLINE bool sg_any(sg_ivec mask) {
#if defined(SG_AVX512)
    return SG_PICK(_mm512_movepi32_mask, _mm512_movepi64_mask)((__m512i)mask) != 0;
#elif defined(SG_AVX2)
    return SG_PICK(_mm256_movemask_ps, _mm256_movemask_pd)((sg_vec)mask) != 0;
#elif SG_LANES == 2
    return mask[0] | mask[1];
#else
    return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

// Loads the square block of SG_LANES rows at `from`: columns[j] is its column j.
SG_INLINE void sg_load_transposed(sg_vec columns[SG_LANES], const real *from, int64_t stride) {
    // With AVX2, loading by halves does the one step that crosses 128-bit lanes, which is slow as a shuffle.
#if defined(SG_AVX2) && defined(SG_DOUBLE)
    SG_UNROLL
    for (int half = 0; half < 4; half += 2) {
        sg_vec rows[2];
        SG_UNROLL
        for (int i = 0; i < 2; i++)
            rows[i] = _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(from + i * stride + half)),
                                           _mm_loadu_pd(from + (i + 2) * stride + half), 1);
        columns[half] = _mm256_unpacklo_pd(rows[0], rows[1]);
        columns[half + 1] = _mm256_unpackhi_pd(rows[0], rows[1]);
    }
#elif defined(SG_AVX2)
    SG_UNROLL
    for (int half = 0; half < 8; half += 4) {
        sg_vec rows[4];
        SG_UNROLL
        for (int i = 0; i < 4; i++)
            rows[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(from + i * stride + half)),
                                           _mm_loadu_ps(from + (i + 4) * stride + half), 1);
        sg_vec low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
        sg_vec low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
        columns[half] = _mm256_shuffle_ps(low01, low23, 0x44);
        columns[half + 1] = _mm256_shuffle_ps(low01, low23, 0xEE);
        columns[half + 2] = _mm256_shuffle_ps(high01, high23, 0x44);
        columns[half + 3] = _mm256_shuffle_ps(high01, high23, 0xEE);
    }
#else
    SG_UNROLL
    for (int i = 0; i < SG_LANES; i++)
        columns[i] = sg_load(from + i * stride);
    // log2(SG_LANES) perfect shuffles are a transposition.
    SG_UNROLL
    for (int round = 0; round < __builtin_ctz(SG_LANES); round++) {
        sg_vec zipped[SG_LANES];
        SG_UNROLL
        for (int i = 0; i < SG_LANES / 2; i++) {
            zipped[2 * i] = SG_SHUFFLE(columns[i], columns[i + SG_LANES / 2], SG_ZIP_LOW);
            zipped[2 * i + 1] = SG_SHUFFLE(columns[i], columns[i + SG_LANES / 2], SG_ZIP_HIGH);
        }
        SG_UNROLL
        for (int i = 0; i < SG_LANES; i++)
            columns[i] = zipped[i];
    }
#endif
}

// to[j * to_stride + i] = from[i * from_stride + j], for i < rows and j < columns.
void sg_transpose(real *to, int64_t to_stride, const real *from, int64_t from_stride, int64_t rows, int64_t columns);
