// The functions on vectors that only chains use. docs/kernels.md states their error bounds.
//
// No lane's rounding depends on its neighbours: a branch only skips work that no lane needs.
#pragma once

#include "special_terms.h"
#include "vector_math.h"

#define PI ((real)M_PI)

SG_INLINE sg_vec truth(sg_ivec mask) { return sg_keep(mask, sg_splat(1)); }

// To the nearest integer, and to the even one from a half.
SG_INLINE sg_vec nearest(sg_vec x) {
    return sg_select(sg_abs(x) < SG_WHOLE, sg_copy_sign(sg_abs(x) + SG_WHOLE - SG_WHOLE, x), x);
}

SG_INLINE sg_vec round_down(sg_vec x) {
#if defined(SG_AVX2)
    return SG_PICK(_mm256_floor_ps, _mm256_floor_pd)(x);
#else
    return nearest(x) - truth(nearest(x) > x);
#endif
}

SG_INLINE sg_vec log_one_plus(sg_vec x) {
    sg_vec sum = 1.0f + x; // The second term restores what this rounds away.
    return sg_copy_sign(sg_log(sum) + sg_keep((sum > 0.0f) & (sum < 2 * SG_WHOLE), (x - (sum - 1.0f)) / sum), x);
}

// Exact, as C's fmod is. A fused multiply-add gives that while the quotient has a fraction, and is at most 1 too large.
SG_INLINE sg_vec truncated_remainder(sg_vec x, sg_vec y) {
    sg_vec size = sg_abs(y), quotient = sg_abs(x) / size, rest = sg_fma(-nearest(quotient), size, sg_abs(x));
    sg_vec result = sg_copy_sign(rest + sg_keep(rest < 0.0f, size), x);
#if defined(SG_AVX512) || defined(SG_AVX2) || defined(SG_NEON)
    sg_ivec hard = ~((quotient < SG_WHOLE) & (size < INFINITY));
#else
    sg_ivec hard = ~(sg_ivec){0};
#endif
    if (sg_any(hard))
        for (int lane = 0; lane < SG_LANES; lane++)
            if (hard[lane])
                result[lane] = SG_PICK(fmodf, fmod)(x[lane], y[lane]);
    return result;
}

SG_INLINE sg_ivec has_other_sign(sg_vec rest, sg_vec y) { return (rest != 0.0f) & ((rest < 0.0f) ^ (y < 0.0f)); }

SG_INLINE sg_vec floored_remainder(sg_vec x, sg_vec y) {
    sg_vec rest = truncated_remainder(x, y);
    return sg_copy_sign(rest + sg_keep(has_other_sign(rest, y), y), y);
}

SG_INLINE sg_vec floored_quotient(sg_vec x, sg_vec y) {
    sg_vec rest = truncated_remainder(x, y), near = (x - rest) / y - truth(has_other_sign(rest, y));
    sg_vec whole = round_down(near);
    return sg_select(y == 0.0f, x / y, sg_copy_sign(whole + truth(near - whole > 0.5f), x / y));
}

SG_INLINE sg_vec two_to_the(sg_vec x) {
    x = sg_min(sg_splat(SG_EXPONENT_BIAS + 2), sg_max(sg_splat(-SG_EXPONENT_BIAS - SG_FRACTION_BITS - 2), x));
    sg_vec shifted = x + (SG_ROUNDER + SG_EXPONENT_BIAS);
    sg_vec r = (x - (shifted - (SG_ROUNDER + SG_EXPONENT_BIAS))) * (real)M_LN2;
    return sg_scale_widely(sg_fma(SG_POLYNOMIAL(r, SG_EXP_TERMS), r * r, r), (sg_uvec)shifted);
}

#if !defined(SG_DOUBLE)
#define SG_HAS_POWER
// For finite numbers, with x > 0. It works in doubles and rounds once, so a power that a float can hold is exact.
SG_INLINE sg_vec power_of_positive(sg_vec x, sg_vec y) {
    typedef double half_wide __attribute__((vector_size(SG_VECTOR_BYTES)));
    typedef float half_vec __attribute__((vector_size(SG_VECTOR_BYTES / 2)));
    union {
        sg_vec whole;
        half_vec halves[2];
    } f, n, exponent = {y}, turns, result;
    n.whole = sg_log_parts(x, &f.whole);
    half_wide logarithms[2];
    SG_UNROLL
    for (int i = 0; i < 2; i++) {
        half_wide s = __builtin_convertvector(f.halves[i], half_wide);
        s = s / (2 + s);
        half_wide z = s * s,
                  series = ((1 + z * (1.0 / 3)) +
                            z * z * ((1.0 / 5 + z * (1.0 / 7)) + z * z * (1.0 / 9 + z * (1.0 / 11 + z * (1.0 / 13)))));
        logarithms[i] = (__builtin_convertvector(n.halves[i], half_wide) + series * s * (2 * M_LOG2E)) *
                        __builtin_convertvector(exponent.halves[i], half_wide);
        turns.halves[i] = __builtin_convertvector(logarithms[i], half_vec);
    }
    sg_ivec in_range = sg_abs(turns.whole) < 160.0f;
    sg_vec beyond = sg_keep(turns.whole > 0.0f, sg_splat(INFINITY)),
           shifted = turns.whole + (SG_ROUNDER + SG_EXPONENT_BIAS);
    turns.whole = shifted - (SG_ROUNDER + SG_EXPONENT_BIAS);
    SG_UNROLL
    for (int i = 0; i < 2; i++) {
        half_wide r = (logarithms[i] - __builtin_convertvector(turns.halves[i], half_wide)) * M_LN2, z = r * r;
        half_wide high = (1.0 / 24 + r * (1.0 / 120)) + z * ((1.0 / 720 + r * (1.0 / 5040)) + z * (1.0 / 40320));
        result.halves[i] = __builtin_convertvector((1 + r) + z * ((0.5 + r * (1.0 / 6)) + z * high), half_vec);
    }
    return sg_select(in_range, sg_scale_widely(result.whole - 1.0f, (sg_uvec)shifted), beyond);
}
#elif defined(SG_AVX512) || defined(SG_AVX2) || defined(SG_NEON) // It needs a true FMA.
#define SG_HAS_POWER
// A number as the sum of two doubles.
typedef struct {
    sg_vec high, low;
} doubled;

SG_INLINE doubled exact_sum(sg_vec larger, sg_vec smaller) {
    sg_vec sum = larger + smaller;
    return (doubled){sum, (larger - sum) + smaller};
}

SG_INLINE doubled doubled_product(doubled a, doubled b) {
    sg_vec product = a.high * b.high;
    return (doubled){product, sg_fma(a.high, b.low, sg_fma(a.low, b.high, sg_fma(a.high, b.high, -product)))};
}

// ln(1 + f) is 2 s + 2 s^3 / 3 + 2 s^5 / 5 + ..., with s = f / (2 + f). The first two terms need both halves.
SG_INLINE doubled doubled_log(sg_vec x) {
    sg_vec f, n = sg_log_parts(x, &f);
    doubled divisor = exact_sum(sg_splat(2), f);
    sg_vec inverse = 1.0 / divisor.high, first = f * inverse;
    doubled s = {first, sg_fma(-first, divisor.low, sg_fma(-first, divisor.high, f)) * inverse};
    doubled square = doubled_product(s, s), cube = doubled_product(square, s);
    doubled second = doubled_product(cube, (doubled){sg_splat(2.0 / 3), sg_splat(0x1p-53 / 3)});
    sg_vec z = square.high + square.low;
    sg_vec rest = (cube.high + cube.low) * z *
                  SG_POLYNOMIAL(z, 2.0 / 25, 2.0 / 23, 2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13, 2.0 / 11,
                                2.0 / 9, 2.0 / 7, 2.0 / 5);
    doubled start = exact_sum(n * SG_LN2_HIGH, 2 * s.high), sum = exact_sum(start.high, second.high);
    return exact_sum(sum.high,
                     sg_fma(n, sg_splat(SG_LN2_LOW), (start.low + sum.low) + (2 * s.low + second.low)) + rest);
}

// The same in doubles. It gives NaN for a result near either end of their range.
SG_INLINE sg_vec power_of_positive(sg_vec x, sg_vec y) {
    doubled exponent = doubled_product(doubled_log(x), (doubled){y, sg_zero()});
    const double rounder = SG_ROUNDER + SG_EXPONENT_BIAS;
    sg_vec shifted = sg_fma(exponent.high, sg_splat(M_LOG2E), sg_splat(rounder)), n = shifted - rounder;
    doubled r =
        exact_sum(sg_fma(n, sg_splat(-SG_LN2_HIGH), exponent.high), sg_fma(n, sg_splat(-SG_LN2_LOW), exponent.low));
    doubled linear = exact_sum(sg_splat(1), r.high);
    sg_vec small = sg_fma(SG_POLYNOMIAL(r.high, SG_EXP_TERMS), r.high * r.high, sg_fma(r.low, linear.high, linear.low));
    return sg_select(sg_abs(exponent.high) < 700.0, (linear.high + small) * sg_power_of_two((sg_uvec)shifted),
                     sg_splat(NAN));
}
#endif

// Powers of two keep the squares in range, and round nothing.
SG_INLINE sg_vec hypotenuse(sg_vec x, sg_vec y) {
    const real large = SG_PICK(0x1p40f, 0x1p450), step = SG_PICK(0x1p80f, 0x1p700);
    sg_vec larger = sg_max(sg_abs(x), sg_abs(y));
    sg_vec scale =
        sg_select(larger > large, sg_splat(1 / step), sg_select(larger < 1 / large, sg_splat(step), sg_splat(1)));
    sg_vec result = sg_sqrt(sg_fma(x * scale, x * scale, (y * scale) * (y * scale))) / scale;
    return sg_select((sg_abs(x) == INFINITY) | (sg_abs(y) == INFINITY), sg_splat(INFINITY), result);
}

// The angle of the point (x, y).
SG_INLINE sg_vec angle(sg_vec y, sg_vec x) {
    sg_vec rise = sg_abs(y), run = sg_abs(x);
    sg_ivec steep = rise > run;
    sg_vec t = sg_select(rise == run, truth(rise > 0.0f), sg_select(steep, run, rise) / sg_select(steep, rise, run));
    sg_vec result = sg_fma(SG_POLYNOMIAL(t * t, ATAN_TERMS), t * t * t, t);
    result = sg_select(steep, PI / 2 - result, result);
    return sg_copy_sign(sg_select(sg_copy_sign(sg_splat(1), x) < 0.0f, PI - result, result), y);
}

SG_INLINE sg_vec other_leg(sg_vec x) { return sg_sqrt((1.0f - x) * (1.0f + x)); }

// Returns e^|x| / 2, and sets `*less_one` to e^|x| - 1 where that is far from overflowing.
SG_INLINE sg_vec half_exp(sg_vec x, sg_vec *less_one) {
    sg_vec excess;
    sg_uvec field = sg_exp_parts(sg_min(sg_splat(SG_EXP_OVERFLOW + 1), sg_abs(x)), &excess);
    *less_one = sg_fma(excess, sg_power_of_two(field), sg_power_of_two(field) - 1.0f);
    return sg_scale_widely(excess, field - 1);
}

SG_INLINE sg_vec hyperbolic_sine(sg_vec x) {
    sg_vec less_one, half = half_exp(x, &less_one);
    return sg_copy_sign(sg_select(sg_abs(x) < 40.0f, 0.5f * (less_one + less_one / (less_one + 1.0f)), half), x);
}

SG_INLINE sg_vec hyperbolic_cosine(sg_vec x) {
    sg_vec less_one, half = half_exp(x, &less_one);
    return half + 0.25f / half;
}

// ln(1 + near), or for a large `size`, whose square could overflow, ln(2 size).
SG_INLINE sg_vec hyperbolic_area(sg_vec size, sg_vec near) {
    sg_ivec large = size > SG_WHOLE;
    return log_one_plus(sg_select(large, size, near)) + sg_keep(large, sg_splat((real)M_LN2));
}

SG_INLINE sg_vec area_sine(sg_vec x) {
    return sg_copy_sign(hyperbolic_area(sg_abs(x), sg_abs(x) + x * x / (1.0f + sg_sqrt(1.0f + x * x))), x);
}

SG_INLINE sg_vec area_cosine(sg_vec x) { return hyperbolic_area(x, x - 1.0f + sg_sqrt(x - 1.0f) * sg_sqrt(x + 1.0f)); }

SG_INLINE sg_vec area_tangent(sg_vec x) {
    return sg_copy_sign(0.5f * log_one_plus(2.0f * sg_abs(x) / (1.0f - sg_abs(x))), x);
}

// e^(factor x^2), for a factor that is a power of two. The square's rounding would be a large error in the result, so
// it is taken in two parts.
SG_INLINE sg_vec exp_of_square(sg_vec x, real factor) {
    x = sg_min(sg_splat(40), sg_abs(x));
    sg_vec high = (sg_vec)((sg_uvec)x & ~(sg_uint)0 << (SG_FRACTION_BITS / 2 + 1));
    sg_vec low = factor * (x - high) * (x + high);
    return sg_exp(factor * high * high) * (1.0f + sg_expm1_nonpositive(low));
}

SG_INLINE sg_vec erfcx_of_size(sg_vec x) {
    sg_vec t = 3.0f / (3.0f + sg_abs(x));
    return t * SG_POLYNOMIAL(t - 0.5f, ERFCX_TERMS);
}

SG_INLINE sg_vec complementary_erf(sg_vec x) {
    sg_vec tail = erfcx_of_size(x) * exp_of_square(x, -1);
    return sg_select(x < 0.0f, 2.0f - tail, sg_select(x == 0.0f, sg_splat(1), tail));
}

SG_INLINE sg_vec scaled_complementary_erf(sg_vec x) {
    sg_vec result = sg_select(x == 0.0f, sg_splat(1), erfcx_of_size(x));
    return sg_any(x < 0.0f) ? sg_select(x < 0.0f, 2.0f * exp_of_square(x, 1) - result, result) : result;
}

SG_INLINE sg_vec log_normal_cdf(sg_vec x) {
    sg_vec scaled = 0.5f * erfcx_of_size(x * (real)M_SQRT1_2), bell = exp_of_square(x, -0.5f);
    return sg_select(x < 0.0f, sg_fma(x, -0.5f * x, sg_log(scaled)), log_one_plus(-scaled * bell));
}

// erfinv(x). `tail` is 1 - |x|, which the caller may know better.
SG_INLINE sg_vec inverse_erf(sg_vec x, sg_vec tail) {
    sg_vec w = -sg_log(tail * (1.0f + sg_abs(x))), result = x * SG_POLYNOMIAL(w - 3.125f, ERFINV_TERMS);
    if (!sg_any(w > 6.25f))
        return result;
    // Newton's method on ln erfc, from its asymptotic inverse.
    sg_vec depth = -sg_log(tail), root = sg_sqrt(depth - 0.5f * sg_log(PI * (depth - 0.5f)));
    for (int step = 0; step < SG_PICK(2, 3); step++) {
        sg_vec scaled = erfcx_of_size(root);
        root += (sg_log(scaled) + sg_fma(-root, root, depth)) * scaled / (real)M_2_SQRTPI;
    }
    return sg_select(w > 6.25f, sg_copy_sign(sg_select(tail == 0.0f, depth, root), x), result);
}

SG_INLINE sg_vec normal_quantile(sg_vec p) {
    return (real)M_SQRT2 * inverse_erf(2.0f * p - 1.0f, 2.0f * sg_min(1.0f - p, p));
}

// sin(pi x), or with a quarter turn cos(pi x), up to a sign that both share.
SG_INLINE sg_vec sine_of_half_turns(sg_vec x, unsigned quarter_turns) {
    return sg_near_sine(PI * (x - nearest(x)), quarter_turns);
}

// NaN at the poles, which have no sign.
SG_INLINE sg_vec cosecant_of_half_turns(sg_vec x) {
    return sg_select(x == nearest(x), sg_splat(NAN), 1.0f / sine_of_half_turns(x, 0));
}

#define OF_LGAMMA(n) ((n) * ((n) - 1))
#define OF_DIGAMMA(n) (n)
#define OF_TRIGAMMA(n) 1

// From here on the asymptotic series reach the precision.
enum { ASYMPTOTIC = SG_PICK(6, 10) };

SG_INLINE sg_vec log_gamma_of_size(sg_vec x) {
    // Gamma(n + t) is Gamma(2 + t) times the factors k + t from 2 up to n, or over those from n up to 2.
    sg_vec n = nearest(x), t = x - n,
           factors = sg_select(n < 2.0f, sg_select(n < 1.0f, x * (x + 1.0f), x), sg_splat(1));
    SG_UNROLL
    for (int k = 2; k < ASYMPTOTIC; k++)
        factors *= sg_select(n > (real)k, t + (real)k, sg_splat(1));
    sg_ivec far = x >= (real)ASYMPTOTIC;
    sg_vec log = sg_log(sg_select(far, x, factors)), r = 1.0f / x;
    sg_vec near = sg_fma(t, SG_POLYNOMIAL(t, LGAMMA_TERMS), sg_select(n < 2.0f, -log, log));
    sg_vec rest = sg_fma(r, SG_POLYNOMIAL(r * r, BERNOULLI_TERMS(OF_LGAMMA)), sg_splat((real)0.41893853320467274));
    return sg_select(far, sg_fma(x - 0.5f, log - 1.0f, rest), near);
}

SG_INLINE sg_vec log_gamma(sg_vec x) {
    sg_vec result = log_gamma_of_size(sg_abs(x));
    if (!sg_any(x < 0.0f))
        return result;
    // Near 0 the product would underflow, and the sign makes no difference.
    sg_vec reflected = -sg_log(sg_abs(x * sine_of_half_turns(x, 0)) / PI) - result;
    return sg_select(x < -1 / SG_WHOLE, sg_select(x == nearest(x), sg_splat(INFINITY), reflected), result);
}

// The sum of (x + k)^-power for k below ASYMPTOTIC, which takes `*x` to where the series hold.
SG_INLINE sg_vec shift_up(sg_vec *x, int power) {
    sg_vec sum = sg_zero();
    SG_UNROLL
    for (int k = ASYMPTOTIC - 1; k >= 0; k--) {
        sg_vec r = 1.0f / (*x + (real)k);
        sum += power == 1 ? r : r * r;
    }
    *x += (real)ASYMPTOTIC;
    return sum;
}

SG_INLINE sg_vec digamma(sg_vec x) {
    sg_vec z = sg_select(x < 0.0f, 1.0f - x, x), sum = shift_up(&z, 1), r = 1.0f / z;
    sg_vec result =
        sg_log(z) - sg_fma(r, sg_fma(r, SG_POLYNOMIAL(r * r, BERNOULLI_TERMS(OF_DIGAMMA)), sg_splat(0.5f)), sum);
    if (!sg_any(x < 0.0f))
        return result;
    return result - sg_keep(x < 0.0f, PI * sine_of_half_turns(x, 1) * cosecant_of_half_turns(x));
}

SG_INLINE sg_vec trigamma(sg_vec x) {
    sg_vec z = sg_select(x < 0.0f, 1.0f - x, x), sum = shift_up(&z, 2), r = 1.0f / z;
    sg_vec result =
        sum + sg_fma(r * r, sg_fma(r, SG_POLYNOMIAL(r * r, BERNOULLI_TERMS(OF_TRIGAMMA)), sg_splat(0.5f)), r);
    if (!sg_any(x < 0.0f))
        return result;
    sg_vec cosecant = PI * cosecant_of_half_turns(x);
    return sg_select(x < 0.0f, cosecant * cosecant - result, result);
}
