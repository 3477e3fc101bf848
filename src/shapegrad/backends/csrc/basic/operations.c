// The operations that a chain is made of. chain.py builds the other elementwise primitives from these.
#include "chain.h"
#include "special_math.h"

enum { UNROLLED = 4 };

// `function` is a constant, so it is inlined, and the loads of operands that it ignores are dropped.
// Counting the turns would take as long as a function that `is_short`, so its loop is unrolled.
SG_INLINE void map(const sg_operation_call *call, sg_vec (*function)(sg_vec x, sg_vec y, sg_vec z), bool is_short) {
    sg_slot result = *call->result, x = *call->x, y = *call->y, z = *call->z;
    int64_t whole = call->columns & -SG_LANES, rest = call->columns - whole;
    for (int64_t row = 0, rows = call->rows; row < rows; row++) {
        real *to = result.data + row * result.row_stride, *end = to + whole;
        const real *xs = x.data + row * x.row_stride, *ys = y.data + row * y.row_stride;
        const real *zs = z.data + row * z.row_stride;
        for (; is_short && end - to >= UNROLLED * SG_LANES; to += UNROLLED * SG_LANES) {
            SG_UNROLL
            for (int i = 0; i < UNROLLED; i++)
                sg_store(to + i * SG_LANES,
                         function(sg_load(xs + i * x.step * SG_LANES), sg_load(ys + i * y.step * SG_LANES),
                                  sg_load(zs + i * z.step * SG_LANES)));
            xs += x.step * UNROLLED * SG_LANES, ys += y.step * UNROLLED * SG_LANES, zs += z.step * UNROLLED * SG_LANES;
        }
        for (; to < end; to += SG_LANES, xs += x.step * SG_LANES, ys += y.step * SG_LANES, zs += z.step * SG_LANES)
            sg_store(to, function(sg_load(xs), sg_load(ys), sg_load(zs)));
        if (rest)
            sg_store_partial(
                to, function(sg_load_partial(xs, rest), sg_load_partial(ys, rest), sg_load_partial(zs, rest)), rest);
    }
}

// Beyond this, GELU has a slope of exactly 0 or 1.
SG_INLINE sg_vec saturate(sg_vec x) { return sg_min(sg_splat(40), sg_max(sg_splat(-40), x)); }

SG_INLINE sg_vec gelu_gate(sg_vec x) {
    sg_vec density;
    return sg_normal_cdf(x, &density);
}

SG_INLINE sg_vec gelu_slope(sg_vec x) {
    sg_vec density, gate = sg_normal_cdf(x, &density);
    return sg_fma(x, density, gate);
}

// tanh(u) + 1 is 2 sigmoid(2 u).
#define GELU_LINEAR (real)1.5957691216057308
#define GELU_CUBIC ((real)0.044715 * GELU_LINEAR)

SG_INLINE sg_vec tanh_gelu_gate(sg_vec x) { return sg_sigmoid(x * SG_POLYNOMIAL(x * x, GELU_CUBIC, GELU_LINEAR)); }

SG_INLINE sg_vec tanh_gelu_slope(sg_vec x) {
    sg_vec gate = tanh_gelu_gate(x);
    return sg_fma(gate * (1.0f - gate), x * SG_POLYNOMIAL(x * x, 3 * GELU_CUBIC, GELU_LINEAR), gate);
}

SG_INLINE sg_vec silu_slope(sg_vec x) {
    sg_vec gate = sg_sigmoid(x);
    return gate * sg_fma(x, 1.0f - gate, sg_splat(1));
}

// Models mostly raise to a small whole power or take a root. Returns the lanes for which it has set `result`.
SG_INLINE sg_ivec simple_power(sg_vec x, real exponent, sg_vec *result) {
    sg_ivec none = {0};
    if (exponent == 1 || exponent == 2 || exponent == 3 || exponent == 4)
        *result = exponent == 1 ? x : exponent == 2 ? x * x : exponent == 3 ? x * x * x : (x * x) * (x * x);
    else if (exponent == -1 || exponent == -2)
        *result = exponent == -1 ? 1.0f / x : 1.0f / x / x;
    else if (SG_PICK(fabsf, fabs)(exponent) == 1.5f)
        return *result = exponent > 0 ? x * sg_sqrt(x) : 1.0f / x / sg_sqrt(x), x > 0.0f;
    else if (SG_PICK(fabsf, fabs)(exponent) == 0.5f)
        return *result = exponent > 0 ? sg_sqrt(x) : 1.0f / sg_sqrt(x), x > 0.0f;
    else
        return none;
    return ~none;
}

// No lane's rounding depends on its neighbours, which differ between a fused chain and a lone op.
static sg_vec power(sg_vec x, sg_vec y) {
    sg_vec result = x, other = x;
    sg_ivec missing = ~(simple_power(x, y[0], &result) & (y == y[0]));
#if defined(SG_HAS_POWER)
    if (sg_any(missing)) {
        sg_ivec is_simple = (y == 1.0f) | (y == 2.0f) | (y == 3.0f) | (y == 4.0f) | (y == -1.0f) | (y == -2.0f) |
                            (sg_abs(y) == 0.5f) | (sg_abs(y) == 1.5f);
        sg_ivec plain = missing & ~is_simple & (x > 0.0f) & (x < INFINITY) & (sg_abs(y) < INFINITY);
        sg_vec powers = power_of_positive(x, y);
        plain &= powers == powers;
        result = sg_select(plain, powers, result), missing &= ~plain;
    }
#endif
    if (sg_any(missing))
        for (int lane = 0; lane < SG_LANES; lane++)
            if (missing[lane])
                result[lane] =
                    simple_power(x, y[lane], &other)[lane] ? other[lane] : SG_PICK(powf, pow)(x[lane], y[lane]);
    return result;
}

// A gradient takes the output's gradient as x, and what the activation saved as y.
#define SHORT_OPERATIONS(X)                             \
    X(copy, x)                                          \
    X(add, x + y)                                       \
    X(subtract, x - y)                                  \
    X(multiply, (x * y))                                \
    X(negative, -x)                                     \
    X(abs, sg_abs(x))                                   \
    X(copysign, sg_copy_sign(x, y))                     \
    X(maximum, sg_maximum(x, y))                        \
    X(minimum, sg_minimum(x, y))                        \
    X(clip, sg_minimum(sg_maximum(x, y), z))            \
    X(equal, truth(x == y))                             \
    X(not_equal, truth(x != y))                         \
    X(less, truth(x < y))                               \
    X(less_equal, truth(x <= y))                        \
    X(where, sg_select(x != 0.0f, y, z))                \
    X(replace, sg_select(x == y, z, x))                 \
    X(replace_nan, sg_select(x != x, y, x))             \
    X(relu, sg_max(sg_zero(), x))                       \
    X(relu6, sg_min(sg_splat(6), sg_max(sg_zero(), x))) \
    X(leaky_relu, sg_select(x > 0.0f, x, x * y))        \
    X(relu_gradient, sg_keep(y > 0.0f, x))              \
    X(relu6_gradient, sg_keep((y > 0.0f) & (y < 6.0f), x))

#define OPERATIONS(X)                                                                                   \
    X(divide, x / y)                                                                                    \
    X(sign, sg_select(x != x, x, truth(x > 0.0f) - truth(x < 0.0f)))                                    \
    X(round, nearest(x))                                                                                \
    X(floor, round_down(x))                                                                             \
    X(ceil, -round_down(-x))                                                                            \
    X(trunc, sg_copy_sign(round_down(sg_abs(x)), x))                                                    \
    X(sqrt, sg_sqrt(x))                                                                                 \
    X(exp, sg_exp(x))                                                                                   \
    X(expm1, sg_copy_sign(sg_select(x > SG_PICK(80.0f, 700.0), sg_exp(x), sg_expm1_nonpositive(x)), x)) \
    X(log, sg_log(x))                                                                                   \
    X(log2, sg_log2(x))                                                                                 \
    X(log10, sg_log10(x))                                                                               \
    X(log1p, log_one_plus(x))                                                                           \
    X(sin, sg_select(x == 0.0f, x, sg_sine(x, 0)))                                                      \
    X(cos, sg_sine(x, 1))                                                                               \
    X(exp2, two_to_the(x))                                                                              \
    X(fmod, truncated_remainder(x, y))                                                                  \
    X(remainder, floored_remainder(x, y))                                                               \
    X(floor_divide, floored_quotient(x, y))                                                             \
    X(hypot, hypotenuse(x, y))                                                                          \
    X(tan, sg_select(x == 0.0f, x, sg_sine(x, 0) / sg_sine(x, 1)))                                      \
    X(atan2, angle(x, y))                                                                               \
    X(asin, angle(x, other_leg(x)))                                                                     \
    X(acos, angle(other_leg(x), x))                                                                     \
    X(sinh, hyperbolic_sine(x))                                                                         \
    X(cosh, hyperbolic_cosine(x))                                                                       \
    X(asinh, area_sine(x))                                                                              \
    X(acosh, area_cosine(x))                                                                            \
    X(atanh, area_tangent(x))                                                                           \
    X(erfc, complementary_erf(x))                                                                       \
    X(erfcx, scaled_complementary_erf(x))                                                               \
    X(erfinv, inverse_erf(x, 1.0f - sg_abs(x)))                                                         \
    X(log_ndtr, log_normal_cdf(x))                                                                      \
    X(ndtri, normal_quantile(x))                                                                        \
    X(lgamma, log_gamma(x))                                                                             \
    X(digamma, digamma(x))                                                                              \
    X(trigamma, trigamma(x))                                                                            \
    X(erf, sg_erf(x))                                                                                   \
    X(tanh, sg_tanh(x))                                                                                 \
    X(sigmoid, sg_sigmoid(x))                                                                           \
    X(elu, sg_select(x > 0.0f, x, y * sg_expm1_nonpositive(x)))                                         \
    X(gelu, (x * gelu_gate(x)))                                                                         \
    X(tanh_gelu, (x * tanh_gelu_gate(x)))                                                               \
    X(silu, (x * sg_sigmoid(x)))                                                                        \
    X(leaky_relu_gradient, sg_select(y > 0.0f, x, x * z))                                               \
    X(elu_gradient, sg_select(y > 0.0f, x, x * (y + z)))                                                \
    X(gelu_gradient, (x * gelu_slope(saturate(y))))                                                     \
    X(tanh_gelu_gradient, (x * tanh_gelu_slope(saturate(y))))                                           \
    X(silu_gradient, (x * silu_slope(y)))                                                               \
    X(sigmoid_gradient, (x * y * (1.0f - y)))                                                           \
    X(tanh_curvature, (x * (y * (-2.0f * z))))                                                          \
    X(tanh_gradient, (x * (1.0f - y * y)))

// What a narrow float would hold of x. They come last, so that both precisions number the others alike.
#if defined(SG_DOUBLE)
#define ROUNDINGS(X)
#else
#include "narrow.h"
#define ROUNDINGS(X) X(float16, sg_from_float16(sg_to_float16(x))) X(bfloat16, sg_round_to_bfloat16(x))
#endif

#define FORMULA(name, formula) \
    static inline sg_vec name##_formula(sg_vec x, sg_vec y, sg_vec z) { return (void)y, (void)z, formula; }
#define DEFINE(name, formula, is_short)                                                \
    FORMULA(name, formula)                                                             \
    __attribute__((flatten)) static void apply_##name(const sg_operation_call *call) { \
        map(call, name##_formula, is_short);                                           \
    }
#define DEFINE_SHORT(name, formula) DEFINE(name, formula, true)
#define DEFINE_LONG(name, formula) DEFINE(name, formula, false)
SHORT_OPERATIONS(DEFINE_SHORT)
OPERATIONS(DEFINE_LONG)
ROUNDINGS(DEFINE_LONG)

DEFINE_LONG(any_power, power(x, y))
DEFINE_SHORT(square, (x * x))
DEFINE_SHORT(cube, (x * x * x))
DEFINE_LONG(root, power(x, sg_splat(0.5f)))

// The commonest exponents are found once for a block, not for each vector.
static void apply_pow(const sg_operation_call *call) {
    real exponent = call->y->step == 0 && (call->y->row_stride == 0 || call->rows == 1) ? call->y->data[0] : 0;
    (exponent == 2 ? apply_square : exponent == 3 ? apply_cube : exponent == 0.5f ? apply_root : apply_any_power)(call);
}

#define LIST(name, formula) {#name, apply_##name},
const sg_operation sg_operations[] = {{"pow", apply_pow}, SHORT_OPERATIONS(LIST) OPERATIONS(LIST) ROUNDINGS(LIST)};
const int sg_operation_count = sizeof sg_operations / sizeof *sg_operations;
