// Transcendental functions on vectors. docs/kernels.md states their error bounds, and the tests hold them to it.
//
// Both precisions use one method for each, with the constants of coefficients.h. NaN always gives NaN.
#pragma once

#include "coefficients.h"
#include "simd.h"

#define SG_POLYNOMIAL(x, ...) \
    sg_horner(x, (const real[]){__VA_ARGS__}, sizeof((const real[]){__VA_ARGS__}) / sizeof(real))

// Highest power first. A long one is summed as its even and its odd powers, which do not wait for each other.
SG_INLINE sg_vec sg_horner(sg_vec x, const real *coefficients, int count) {
    sg_vec sum = sg_splat(coefficients[0]);
    if (count < 10) {
        SG_UNROLL
        for (int i = 1; i < count; i++)
            sum = sg_fma(sum, x, sg_splat(coefficients[i]));
        return sum;
    }
    sg_vec other = sg_splat(coefficients[1]), square = x * x;
    SG_UNROLL
    for (int i = 2; i < count; i++) {
        sg_vec next = sg_fma(sum, square, sg_splat(coefficients[i]));
        sum = other, other = next;
    }
    return sg_fma(sum, x, other);
}

// Adding it pushes the fraction out of the mantissa, whose low bits are then the nearest integer.
#define SG_ROUNDER (1.5f * SG_WHOLE)

// e^x = (1 + *excess) 2^n, for |x| up to twice SG_EXP_OVERFLOW. Returns the exponent field of 2^n, in the low bits.
SG_INLINE sg_uvec sg_exp_parts(sg_vec x, sg_vec *excess) {
    const real rounder = SG_ROUNDER + SG_EXPONENT_BIAS;
    sg_vec shifted = sg_fma(x, sg_splat((real)M_LOG2E), sg_splat(rounder)), n = shifted - rounder;
    sg_vec r = sg_fma(n, sg_splat(-SG_LN2_LOW), sg_fma(n, sg_splat(-SG_LN2_HIGH), x));
    *excess = sg_fma(SG_POLYNOMIAL(r, SG_EXP_TERMS), r * r, r);
    return (sg_uvec)shifted;
}

SG_INLINE sg_vec sg_power_of_two(sg_uvec field) { return (sg_vec)(field << SG_FRACTION_BITS); }

// (1 + excess) 2^n in two steps, since at either end of the range 2^n is no normal number.
SG_INLINE sg_vec sg_scale_widely(sg_vec excess, sg_uvec field) {
    sg_uvec both = field + SG_EXPONENT_BIAS, half = both >> 1;
    return (excess + 1.0f) * sg_power_of_two(half) * sg_power_of_two(both - half);
}

// e^x for x <= 0, such as softmax's shifted logits. Exactly 0 from SG_EXP_UNDERFLOW down.
SG_INLINE sg_vec sg_exp_nonpositive(sg_vec x) {
    sg_vec excess;
#if defined(SG_DOUBLE)
    sg_ivec kept = ~(x < SG_EXP_UNDERFLOW); // Masked scores are common, and an underflow is slow on Intel's CPUs.
    sg_uvec field = sg_exp_parts(sg_keep(kept, x), &excess);
    return sg_keep(kept, sg_scale_widely(excess, field));
#else
    sg_vec scale = sg_power_of_two(sg_exp_parts(sg_max(sg_splat(SG_EXP_UNDERFLOW), x), &excess));
    return sg_fma(excess, scale, scale);
#endif
}

SG_INLINE sg_vec sg_exp(sg_vec x) {
    sg_vec excess, bounded = sg_min(sg_splat(SG_EXP_OVERFLOW), sg_max(sg_splat(SG_EXP_UNDERFLOW), x));
    sg_uvec field = sg_exp_parts(bounded, &excess);
    return sg_scale_widely(excess, field);
}

// e^x - 1, accurate near 0, for x up to SG_EXP_OVERFLOW - 1.
SG_INLINE sg_vec sg_expm1_nonpositive(sg_vec x) {
    sg_vec excess, scale = sg_power_of_two(sg_exp_parts(sg_max(sg_splat(-88.0f), x), &excess));
    return sg_fma(excess, scale, scale - 1.0f);
}

// x = (1 + *f) 2^n, with 1 + *f between sqrt(1/2) and sqrt(2). Returns n.
SG_INLINE sg_vec sg_log_parts(sg_vec x, sg_vec *f) {
#if defined(SG_DOUBLE)
    sg_ivec denormal = x < 0x1p-1022;
    sg_uvec bits = (sg_uvec)sg_select(denormal, x * SG_WHOLE, x), one = (sg_uvec)sg_splat(1);
    sg_uvec field = (bits + (one - (sg_uvec)sg_splat(M_SQRT1_2))) >> SG_FRACTION_BITS;
    *f = (sg_vec)(bits + one - (field << SG_FRACTION_BITS)) - 1.0;
    // Only AVX-512 and NEON convert 64-bit integers.
    sg_vec n = (sg_vec)(field | (sg_uvec)sg_splat(SG_WHOLE)) - (SG_WHOLE + SG_EXPONENT_BIAS);
    return n - sg_keep(denormal, sg_splat(SG_FRACTION_BITS));
#else
    sg_ivec exponent = (sg_ivec)((sg_uvec)x - (sg_uvec)sg_splat((real)M_SQRT1_2)) >> SG_FRACTION_BITS;
    *f = (sg_vec)((sg_uvec)x - ((sg_uvec)exponent << SG_FRACTION_BITS)) - 1.0f;
    return sg_to_float(exponent);
#endif
}

// ln(1 + f) - f + addend.
SG_INLINE sg_vec sg_log_rest(sg_vec f, sg_vec addend) {
#if defined(SG_DOUBLE) // A polynomial in f would be three times as long.
    sg_vec s = f / (2.0 + f), z = s * s, half_square = 0.5 * f * f;
    return sg_fma(s, sg_fma(SG_POLYNOMIAL(z, SG_LOG_TERMS), z, half_square), addend) - half_square;
#else
    return sg_fma(SG_POLYNOMIAL(f, SG_LOG_TERMS), f * f, addend);
#endif
}

// `result` where x is positive and finite, and elsewhere what any logarithm gives.
SG_INLINE sg_vec sg_log_edges(sg_vec x, sg_vec result) {
    result = sg_select(x < INFINITY, result, x);
    return sg_select(x < 0.0f, sg_splat(NAN), sg_select(x == 0.0f, sg_splat(-INFINITY), result));
}

SG_INLINE sg_vec sg_log(sg_vec x) {
    sg_vec f, n = sg_log_parts(x, &f);
    return sg_log_edges(x, sg_fma(n, sg_splat(SG_LN2_HIGH), sg_log_rest(f, n * SG_LN2_LOW) + f));
}

// In the base where 2 has the logarithm high + low, and e has `of_e`. A whole power of the base gives its exponent.
SG_INLINE sg_vec sg_log_in_base(sg_vec x, real high, real low, real of_e) {
    sg_vec f, n = sg_log_parts(x, &f), rest = sg_fma(sg_log_rest(f, sg_zero()), sg_splat(of_e), n * low);
    return sg_log_edges(x, sg_fma(n, sg_splat(high), sg_fma(f, sg_splat(of_e), rest)));
}

SG_INLINE sg_vec sg_log2(sg_vec x) { return sg_log_in_base(x, 1, 0, (real)M_LOG2E); }
SG_INLINE sg_vec sg_log10(sg_vec x) {
    return sg_log_in_base(x, 0x1.344p-2f, (real)4.605038981195214e-6, (real)M_LOG10E);
}

SG_INLINE sg_vec sg_sigmoid(sg_vec x) {
    sg_vec small = sg_exp_nonpositive(-sg_abs(x));
    return sg_select(x < 0.0f, small, sg_splat(1.0f)) / (1.0f + small);
}

SG_INLINE sg_vec sg_tanh(sg_vec x) {
    sg_vec shortfall = sg_expm1_nonpositive(-2.0f * sg_abs(x));
    return sg_copy_sign(shortfall / (2.0f + shortfall), x);
}

// The standard normal distribution's P(X < x). `*density` is its derivative.
SG_INLINE sg_vec sg_normal_cdf(sg_vec x, sg_vec *density) {
    sg_vec t = 1.0f / sg_fma(sg_abs(x), sg_splat(SG_TAIL_RATE), sg_splat(1.0f));
    sg_vec bell = sg_exp_nonpositive(x * x * -0.5f);
    sg_vec tail = SG_POLYNOMIAL(t - SG_TAIL_CENTRE, SG_TAIL_TERMS) * (t * bell);
    *density = bell * (real)0.3989422804014327;
    return sg_select(x < 0.0f, tail, 1.0f - tail);
}

SG_INLINE sg_vec sg_erf(sg_vec x) {
    sg_vec near = x * SG_POLYNOMIAL(x * x, SG_ERF_TERMS);
    sg_vec density, tail = sg_normal_cdf(sg_abs(x) * (real)-M_SQRT2, &density);
    return sg_select(sg_abs(x) < 1.0f, near, sg_copy_sign(1.0f - 2.0f * tail, x));
}

// x - n pi / 2 for |n| up to 2^17. With pi / 2 in parts, it keeps its precision however close to 0 it is.
SG_INLINE sg_vec sg_less_quarter_turns(sg_vec x, sg_vec n) {
#if defined(SG_DOUBLE)
    sg_vec r = sg_fma(n, sg_splat(-0x1.0B4611A6p-34), sg_fma(n, sg_splat(-0x1.921FB544p0), x));
    return sg_fma(n, sg_splat(-0x1.B839A252049C1p-104), sg_fma(n, sg_splat(-0x1.3198A2Ep-69), r));
#else
    typedef double wide_vec __attribute__((vector_size(8 * SG_LANES)));
    wide_vec turns = __builtin_convertvector(n, wide_vec);
    wide_vec r = __builtin_convertvector(x, wide_vec) - turns * 0x1.921FB544p0 - turns * 6.077100506506192e-11;
    return __builtin_convertvector(r, sg_vec);
#endif
}

// sg_sine for |x| up to 2^17.
SG_INLINE sg_vec sg_near_sine(sg_vec x, unsigned quarter_turns) {
    sg_vec shifted = sg_fma(x, sg_splat((real)M_2_PI), sg_splat(SG_ROUNDER));
    sg_vec r = sg_less_quarter_turns(x, shifted - SG_ROUNDER), square = r * r;
    sg_vec sine = sg_fma(SG_POLYNOMIAL(square, SG_SINE_TERMS), square * r, r);
    sg_vec cosine = SG_POLYNOMIAL(square, SG_COSINE_TERMS);
    sg_uvec quadrant = (sg_uvec)shifted + quarter_turns, sign = (quadrant & 2) << (8 * SG_REAL_BYTES - 2);
    return (sg_vec)((sg_uvec)sg_select(-(sg_ivec)(quadrant & 1), cosine, sine) ^ sign);
}

// sin(x + quarter_turns * pi / 2), so 0 gives the sine and 1 the cosine. No lane's rounding depends on its neighbours.
SG_INLINE sg_vec sg_sine(sg_vec x, unsigned quarter_turns) {
    sg_ivec far = sg_abs(x) > 0x1p17f;
    sg_vec result = sg_near_sine(sg_keep(~far, x), quarter_turns);
    if (sg_any(far))
        for (int lane = 0; lane < SG_LANES; lane++)
            if (far[lane])
                result[lane] = quarter_turns ? SG_PICK(cosf, cos)(x[lane]) : SG_PICK(sinf, sin)(x[lane]);
    return result;
}
