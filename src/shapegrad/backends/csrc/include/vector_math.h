// Transcendental functions on vectors. docs/kernels.md states their error bounds, and the tests hold them to it.
//
// Each polynomial is a minimax fit on the interval named beside it, highest power first. NaN always gives NaN.
#pragma once

#include "simd.h"

#define SG_POLYNOMIAL(x, ...) \
    sg_horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

SG_INLINE sg_vec sg_horner(sg_vec x, const float *coefficients, int count) {
    sg_vec sum = sg_splat(coefficients[0]);
    SG_UNROLL
    for (int i = 1; i < count; i++)
        sum = sg_fma(sum, x, sg_splat(coefficients[i]));
    return sum;
}

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
#define SG_LN2_HIGH 0.693359375f
#define SG_LN2_LOW -2.12194440e-4f

// e^x = (1 + *excess) 2^n for |x| < 170. Returns n + 127, the exponent field of 2^n, in the low bits.
SG_INLINE sg_uvec sg_exp_parts(sg_vec x, sg_vec *excess) {
    const float rounder = 0x1.8p23f + 127; // Adding it pushes the fraction out of the mantissa.
    sg_vec shifted = sg_fma(x, sg_splat(1.44269504f), sg_splat(rounder)), n = shifted - rounder;
    sg_vec r = sg_fma(n, sg_splat(-SG_LN2_LOW), sg_fma(n, sg_splat(-SG_LN2_HIGH), x));
    // (e^r - 1 - r) / r^2 for |r| <= ln 2 / 2.
    sg_vec p = SG_POLYNOMIAL(r, 1.381446659e-3f, 8.368780444e-3f, 4.166839422e-2f, 1.666652011e-1f, 4.999999341e-1f);
    *excess = sg_fma(p, r * r, r);
    return (sg_uvec)shifted;
}

// e^x for x <= 88, such as softmax's shifted logits. Exactly 0 from -87.7 down.
SG_INLINE sg_vec sg_exp_nonpositive(sg_vec x) {
    sg_vec excess, scale = (sg_vec)(sg_exp_parts(sg_max(sg_splat(-88.0f), x), &excess) << 23);
    return sg_fma(excess, scale, scale);
}

SG_INLINE sg_vec sg_exp(sg_vec x) {
    sg_vec excess;
    sg_uvec exponent = sg_exp_parts(sg_min(sg_splat(89.0f), sg_max(sg_splat(-88.0f), x)), &excess) & 0xFF;
    // 2^128 is no float, so positive arguments scale in two steps.
    sg_uvec positive = (sg_uvec)(x > 1.0f);
    sg_vec rest = (sg_vec)((sg_uvec)sg_splat(1.0f) - (positive << 23));
    return (excess + 1.0f) * (sg_vec)((exponent + positive) << 23) * rest;
}

// e^x - 1 for x <= 88, accurate near 0.
SG_INLINE sg_vec sg_expm1_nonpositive(sg_vec x) {
    sg_vec excess, scale = (sg_vec)(sg_exp_parts(sg_max(sg_splat(-88.0f), x), &excess) << 23);
    return sg_fma(excess, scale, scale - 1.0f);
}

SG_INLINE sg_vec sg_log(sg_vec x) {
    // x = (1 + f) 2^n, with 1 + f between sqrt(1/2) and sqrt(2).
    sg_ivec exponent = (sg_ivec)((sg_uvec)x - 0x3F3504F3u) >> 23;
    sg_vec f = (sg_vec)((sg_uvec)x - ((sg_uvec)exponent << 23)) - 1.0f, n = sg_to_float(exponent);
    // (ln(1 + f) - f) / f^2.
    sg_vec p = SG_POLYNOMIAL(f, -7.634488130e-2f, 1.276157369e-1f, -1.316018399e-1f, 1.420175856e-1f, -1.662335723e-1f,
                             2.000122685e-1f, -2.500082104e-1f, 3.333333171e-1f, -0.5f);
    sg_vec result = sg_fma(n, sg_splat(SG_LN2_HIGH), sg_fma(p, f * f, n * SG_LN2_LOW) + f);
    result = sg_select(x < INFINITY, result, x);
    return sg_select(x < 0.0f, sg_splat(NAN), sg_select(x == 0.0f, sg_splat(-INFINITY), result));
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
    sg_vec t = 1.0f / sg_fma(sg_abs(x), sg_splat(0.3f), sg_splat(1.0f)), bell = sg_exp_nonpositive(x * x * -0.5f);
    // P(X > |x|) / (t bell) for |x| <= 13.5, past which it underflows.
    sg_vec p = SG_POLYNOMIAL(t, 3.593178062e-2f, -1.582761721e-1f, 2.082068729e-1f, -5.539406750e-2f, 1.294693049e-1f,
                             9.963746486e-2f, 1.207983625e-1f, 1.196263895e-1f);
    sg_vec tail = p * (t * bell);
    *density = bell * 0.398942280f;
    return sg_select(x < 0.0f, tail, 1.0f - tail);
}

SG_INLINE sg_vec sg_erf(sg_vec x) {
    // erf(x) / x in x^2, for |x| <= 1.
    sg_vec near = x * SG_POLYNOMIAL(x * x, 7.889122563e-5f, -8.020842188e-4f, 5.189535441e-3f, -2.685444464e-2f,
                                    1.128360018e-1f, -3.761262714e-1f, 1.128379166f);
    sg_vec density, tail = sg_normal_cdf(sg_abs(x) * -1.41421356f, &density);
    return sg_select(sg_abs(x) < 1.0f, near, sg_copy_sign(1.0f - 2.0f * tail, x));
}

// sg_sine for |x| up to 2^17.
SG_INLINE sg_vec sg_near_sine(sg_vec x, unsigned quarter_turns) {
    // x = n pi / 2 + r. In doubles, with pi / 2 in two parts, r keeps its precision however close to 0 it is.
    typedef double wide_vec __attribute__((vector_size(8 * SG_LANES)));
    sg_vec shifted = sg_fma(x, sg_splat(0.636619772f), sg_splat(0x1.8p23f));
    wide_vec n = __builtin_convertvector(shifted - 0x1.8p23f, wide_vec);
    wide_vec wide = __builtin_convertvector(x, wide_vec) - n * 0x1.921FB544p0 - n * 6.077100506506192e-11;
    sg_vec r = __builtin_convertvector(wide, sg_vec), square = r * r;
    // Taylor's series, which for |r| <= pi / 4 is as good as a float.
    sg_vec sine = sg_fma(SG_POLYNOMIAL(square, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6), square * r, r);
    sg_vec cosine = SG_POLYNOMIAL(square, -1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f);
    sg_uvec quadrant = (sg_uvec)shifted + quarter_turns;
    return (sg_vec)((sg_uvec)sg_select((quadrant & 1) != 0, cosine, sine) ^ (quadrant & 2) << 30);
}

// sin(x + quarter_turns * pi / 2), so 0 gives the sine and 1 the cosine. No lane's rounding depends on its neighbours.
SG_INLINE sg_vec sg_sine(sg_vec x, unsigned quarter_turns) {
    sg_ivec far = sg_abs(x) > 0x1p17f;
    sg_vec result = sg_near_sine(sg_keep(~far, x), quarter_turns);
    if (sg_any(far))
        for (int lane = 0; lane < SG_LANES; lane++)
            if (far[lane])
                result[lane] = quarter_turns ? cosf(x[lane]) : sinf(x[lane]);
    return result;
}
