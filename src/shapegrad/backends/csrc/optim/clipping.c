// Gradient clipping: the norm of many dense real vectors taken as one, and scaling them all in place.
#include "shares.h"

// Squares are summed as doubles, in which no float32's square overflows or vanishes.
enum { WIDE_LANES = SG_VECTOR_BYTES / sizeof(double), SUMS = 4 };
typedef double wide_vec __attribute__((vector_size(8 * WIDE_LANES)));
typedef real narrow_vec __attribute__((vector_size(SG_REAL_BYTES * WIDE_LANES), aligned(SG_REAL_BYTES), may_alias));

SG_INLINE wide_vec load_wide(const real *from) {
#if defined(SG_DOUBLE)
    return sg_load(from);
#elif defined(SG_AVX512) // GCC would convert it in two halves.
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(SG_AVX2)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return __builtin_convertvector(*(const narrow_vec *)from, wide_vec);
#endif
}

static double sum_of_squares(const real *values, sg_share share) {
    wide_vec sums[SUMS] = {0};
    int64_t i = share.start;
    for (; i + SUMS * WIDE_LANES <= share.stop; i += SUMS * WIDE_LANES) {
        SG_UNROLL
        for (int sum = 0; sum < SUMS; sum++) {
            if (sum * WIDE_LANES % SG_FLOATS_PER_LINE == 0)
                sg_prefetch_beyond(values + i + sum * WIDE_LANES);
            wide_vec x = load_wide(values + i + sum * WIDE_LANES);
            sums[sum] += x * x;
        }
    }
    wide_vec lanes = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    double total = 0;
    for (int lane = 0; lane < WIDE_LANES; lane++)
        total += lanes[lane];
    for (; i < share.stop; i++)
        total += (double)values[i] * values[i];
    return total;
}

// The vectors are a step's operands but the first.
typedef struct {
    const sg_array *vectors;
    int count;
    int64_t elements, shares;
    double *sums;
    real scale;
} vectors_plan;

static vectors_plan plan_vectors(const sg_call *call) {
    vectors_plan plan = {.vectors = call->operands + 1, .count = call->operand_count - 1};
    for (int which = 0; which < plan.count; which++)
        plan.elements += plan.vectors[which].size;
    plan.shares = sg_share_count(plan.elements);
    return plan;
}

static const char *check_vectors(const sg_call *call, sg_dtype first) {
    SG_REQUIRE(call->operand_count >= 1 && sg_is_dense_as(&call->operands[0], first, 0));
    for (int index = 1; index < call->operand_count; index++)
        SG_REQUIRE(sg_is_dense_as(&call->operands[index], SG_REAL, 1));
    return NULL;
}

static void squares_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const vectors_plan *plan = context;
    double total = 0;
    for (const sg_array *vector = plan->vectors; vector < plan->vectors + plan->count; vector++)
        total += sum_of_squares(vector->data, sg_share_of(vector->size, plan->shares, index));
    plan->sums[index] = total;
}

static void run_sum_squares(const sg_call *call) {
    double sums[SG_MAX_SHARES] = {0}, total = 0;
    vectors_plan plan = plan_vectors(call);
    plan.sums = sums;
    sg_parallel(call, plan.shares, plan.elements, 0, squares_task, &plan);
    for (int64_t index = 0; index < plan.shares; index++)
        total += sums[index];
    *(double *)call->operands[0].data = total;
}

static const char *check_sum_squares(sg_call *call) {
    call->written = 1;
    return check_vectors(call, SG_FLOAT64);
}

// Operands: the sum, f64[], then the vectors.
const sg_kernel sg_sum_squares_kernel = {.name = "sum_squares", .check = check_sum_squares, .run = run_sum_squares};

static void run_root_of_sum(const sg_call *call) {
    const double *sums = call->operands[1].data;
    double total = 0;
    for (int64_t i = 0; i < call->operands[1].size; i++)
        total += sums[i];
    *(real *)call->operands[0].data = (real)sqrt(total);
}

const sg_kernel sg_root_of_sum_kernel = {
    .name = "root_of_sum",
    .signature = "out real[], in f64[_] dense",
    .run = run_root_of_sum,
};

static void scale_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const vectors_plan *plan = context;
    sg_vec scale = sg_splat(plan->scale);
    for (const sg_array *vector = plan->vectors; vector < plan->vectors + plan->count; vector++) {
        real *values = vector->data;
        sg_share share = sg_share_of(vector->size, plan->shares, index);
        for (int64_t i = share.start; i < share.stop; i += SG_LANES)
            sg_store_partial(values + i, sg_load_next(values + i, share.stop - i) * scale, share.stop - i);
    }
}

static void run_scale_down(const sg_call *call) {
    vectors_plan plan = plan_vectors(call);
    plan.scale = *(const real *)call->operands[0].data;
    if (!(plan.scale >= 1))
        sg_parallel(call, plan.shares, plan.elements, 0, scale_task, &plan);
}

static const char *check_scale_down(sg_call *call) {
    for (int index = 1; index < call->operand_count; index++)
        call->written |= UINT64_C(1) << index;
    return check_vectors(call, SG_REAL);
}

// Operands: the scale, real[], then the vectors. A scale of 1 or more leaves them untouched.
const sg_kernel sg_scale_down_kernel = {.name = "scale_down", .check = check_scale_down, .run = run_scale_down};
