// The optimisers: one pass over each parameter, its gradient and its running averages. optim/updates.py is the same
// arithmetic in NumPy.
//
// Operands: the settings, f64[n], then for each parameter a run of `width`: the parameter, its gradient, its step
// count i64[], and its averages. All but the count are dense real vectors of one size.
#include "shares.h"

enum { WIDTH, VARIANT, MAXIMIZE, INTEGERS }; // The variant is Nesterov's SGD, decoupled Adam or centred RMSprop.
enum { PARAMETER, GRADIENT, COUNT, FIRST_AVERAGE, MAX_AVERAGES = 3 };
enum { LEARNING_RATE, WEIGHT_DECAY, FIRST_OWN_SETTING };

// One parameter's update. The factors are worked out in double precision, and rounded once.
typedef struct {
    real *parameter, *averages[MAX_AVERAGES];
    const real *gradient;
    int64_t size;
    bool variant;
    real sign, weight_decay, rate;
    union {
        struct {
            real momentum, kept, added;
        } sgd;
        struct {
            real shrink, mean_added, square_kept, square_added, root_correction, eps;
        } adam;
        struct {
            real kept, added, eps, momentum;
        } rmsprop;
    };
} update;

typedef struct {
    update updates[SG_MAX_OPERANDS / FIRST_AVERAGE];
    int count;
    int64_t shares;
} update_plan;

// Updates `lanes` elements from `i` on.
typedef void (*update_lanes)(const update *u, int64_t i, int64_t lanes);

SG_INLINE sg_vec load_gradient(const update *u, sg_vec parameter, int64_t i, int64_t lanes) {
    sg_vec gradient = sg_load_next(u->gradient + i, lanes) * u->sign;
    return u->weight_decay != 0 ? sg_fma(parameter, sg_splat(u->weight_decay), gradient) : gradient;
}

// Sets an average to kept * itself + addition, and returns it.
SG_INLINE sg_vec decay_and_add(real *average, real kept, sg_vec addition, int64_t lanes) {
    sg_vec result = sg_fma(sg_load_next(average, lanes), sg_splat(kept), addition);
    sg_store_partial(average, result, lanes);
    return result;
}

// Moves an average by the share `added` of its distance from `target`, and returns it.
SG_INLINE sg_vec approach(real *average, real added, sg_vec target, int64_t lanes) {
    sg_vec before = sg_load_next(average, lanes), result = sg_fma(target - before, sg_splat(added), before);
    sg_store_partial(average, result, lanes);
    return result;
}

SG_INLINE void descend(const update *u, sg_vec parameter, sg_vec change, int64_t i, int64_t lanes) {
    sg_store_partial(u->parameter + i, sg_fma(change, sg_splat(-u->rate), parameter), lanes);
}

SG_INLINE void sgd_lanes(const update *u, int64_t i, int64_t lanes) {
    sg_vec parameter = sg_load_next(u->parameter + i, lanes), change = load_gradient(u, parameter, i, lanes);
    if (u->averages[0]) {
        sg_vec velocity = decay_and_add(u->averages[0] + i, u->sgd.kept, change * u->sgd.added, lanes);
        change = u->variant ? sg_fma(velocity, sg_splat(u->sgd.momentum), change) : velocity;
    }
    descend(u, parameter, change, i, lanes);
}

SG_INLINE void adam_lanes(const update *u, int64_t i, int64_t lanes) {
    sg_vec parameter = sg_load_next(u->parameter + i, lanes), gradient = load_gradient(u, parameter, i, lanes);
    sg_vec mean = approach(u->averages[0] + i, u->adam.mean_added, gradient, lanes);
    sg_vec square =
        decay_and_add(u->averages[1] + i, u->adam.square_kept, gradient * u->adam.square_added * gradient, lanes);
    if (u->averages[2]) {
        square = sg_maximum(sg_load_next(u->averages[2] + i, lanes), square);
        sg_store_partial(u->averages[2] + i, square, lanes);
    }
    sg_vec scale = sg_fma(sg_sqrt(square), sg_splat(u->adam.root_correction), sg_splat(u->adam.eps));
    descend(u, parameter * u->adam.shrink, mean / scale, i, lanes);
}

SG_INLINE void rmsprop_lanes(const update *u, int64_t i, int64_t lanes) {
    sg_vec parameter = sg_load_next(u->parameter + i, lanes), gradient = load_gradient(u, parameter, i, lanes);
    sg_vec variance = decay_and_add(u->averages[0] + i, u->rmsprop.kept, gradient * u->rmsprop.added * gradient, lanes);
    if (u->variant) {
        sg_vec mean = approach(u->averages[1] + i, u->rmsprop.added, gradient, lanes);
        variance = sg_max(sg_zero(), sg_fma(-mean, mean, variance));
    }
    sg_vec change = gradient / (sg_sqrt(variance) + u->rmsprop.eps);
    real *velocity = u->variant ? u->averages[2] : u->averages[1];
    if (velocity)
        change = decay_and_add(velocity + i, u->rmsprop.momentum, change, lanes);
    descend(u, parameter, change, i, lanes);
}

SG_INLINE void update_shares(const update_plan *plan, int64_t index, update_lanes lanes) {
    for (int which = 0; which < plan->count; which++) {
        const update u = plan->updates[which]; // A copy, which the stores cannot change, stays in registers.
        sg_share share = sg_share_of(u.size, plan->shares, index);
        int64_t i = share.start;
        for (; i + SG_LANES <= share.stop; i += SG_LANES)
            lanes(&u, i, SG_LANES);
        if (i < share.stop)
            lanes(&u, i, share.stop - i);
    }
}

static void sgd_task(const void *plan, int64_t index, void *scratch) {
    (void)scratch;
    update_shares(plan, index, sgd_lanes);
}

static void adam_task(const void *plan, int64_t index, void *scratch) {
    (void)scratch;
    update_shares(plan, index, adam_lanes);
}

static void rmsprop_task(const void *plan, int64_t index, void *scratch) {
    (void)scratch;
    update_shares(plan, index, rmsprop_lanes);
}

static void set_sgd(update *u, const double *settings, double step) {
    double momentum = settings[FIRST_OWN_SETTING], dampening = settings[FIRST_OWN_SETTING + 1];
    u->sgd.momentum = (real)momentum;
    u->sgd.kept = step == 1 ? 0 : (real)momentum;
    u->sgd.added = step == 1 ? 1 : (real)(1 - dampening);
}

static void set_adam(update *u, const double *settings, double step) {
    double beta1 = settings[FIRST_OWN_SETTING], beta2 = settings[FIRST_OWN_SETTING + 1];
    u->rate = (real)(settings[LEARNING_RATE] / (1 - pow(beta1, step)));
    u->weight_decay = u->variant ? 0 : u->weight_decay;
    u->adam.shrink = u->variant ? (real)(1 - settings[LEARNING_RATE] * settings[WEIGHT_DECAY]) : 1;
    u->adam.mean_added = (real)(1 - beta1);
    u->adam.square_kept = (real)beta2;
    u->adam.square_added = (real)(1 - beta2);
    u->adam.root_correction = (real)(1 / sqrt(1 - pow(beta2, step)));
    u->adam.eps = (real)settings[FIRST_OWN_SETTING + 2];
}

static void set_rmsprop(update *u, const double *settings, double step) {
    (void)step;
    u->rmsprop.kept = (real)settings[FIRST_OWN_SETTING];
    u->rmsprop.added = (real)(1 - settings[FIRST_OWN_SETTING]);
    u->rmsprop.eps = (real)settings[FIRST_OWN_SETTING + 1];
    u->rmsprop.momentum = (real)settings[FIRST_OWN_SETTING + 2];
}

static void run_updates(const sg_call *call, void (*set)(update *, const double *, double step), sg_task task) {
    const double *settings = call->operands[0].data;
    int width = (int)call->integers[WIDTH];
    update_plan plan;
    plan.count = (call->operand_count - 1) / width;
    int64_t elements = 0;
    for (int which = 0; which < plan.count; which++) {
        const sg_array *run = &call->operands[1 + which * width];
        update *u = &plan.updates[which];
        *u = (update){
            .parameter = run[PARAMETER].data,
            .gradient = run[GRADIENT].data,
            .size = run[PARAMETER].size,
            .variant = call->integers[VARIANT],
            .sign = call->integers[MAXIMIZE] ? -1 : 1,
            .weight_decay = (real)settings[WEIGHT_DECAY],
            .rate = (real)settings[LEARNING_RATE],
        };
        for (int average = FIRST_AVERAGE; average < width; average++)
            u->averages[average - FIRST_AVERAGE] = run[average].data;
        set(u, settings, (double)++*(uint64_t *)run[COUNT].data);
        elements += u->size;
    }
    plan.shares = sg_share_count(elements);
    sg_parallel(call, plan.shares, elements, 0, task, &plan);
}

static const char *check_updates(sg_call *call, int settings, int least_averages, int most_averages) {
    int64_t width = call->integers[WIDTH];
    SG_REQUIRE(width >= FIRST_AVERAGE + least_averages && width <= FIRST_AVERAGE + most_averages);
    SG_REQUIRE(call->operand_count >= 1 && (call->operand_count - 1) % width == 0);
    SG_REQUIRE(sg_is_dense_as(&call->operands[0], SG_FLOAT64, 1) && call->operands[0].size == settings);
    for (int index = 1; index < call->operand_count; index++) {
        int role = (int)((index - 1) % width);
        const sg_array *operand = &call->operands[index], *parameter = operand - role;
        if (role == COUNT)
            SG_REQUIRE(sg_is_dense_as(operand, SG_INT64, 0));
        else
            SG_REQUIRE(sg_is_dense_as(operand, SG_REAL, 1) && operand->size == parameter->size);
        call->written |= (uint64_t)(role != GRADIENT) << index;
    }
    return NULL;
}

static const char *check_sgd(sg_call *call) { return check_updates(call, 4, 0, 1); }
static const char *check_adam(sg_call *call) { return check_updates(call, 5, 2, 3); }
static const char *check_rmsprop(sg_call *call) {
    int least_averages = call->integers[VARIANT] ? 2 : 1;
    return check_updates(call, 5, least_averages, least_averages + 1);
}

static void run_sgd(const sg_call *call) { run_updates(call, set_sgd, sgd_task); }
static void run_adam(const sg_call *call) { run_updates(call, set_adam, adam_task); }
static void run_rmsprop(const sg_call *call) { run_updates(call, set_rmsprop, rmsprop_task); }

const sg_kernel sg_sgd_kernel = {.name = "sgd", .integers = INTEGERS, .check = check_sgd, .run = run_sgd};
const sg_kernel sg_adam_kernel = {.name = "adam", .integers = INTEGERS, .check = check_adam, .run = run_adam};
const sg_kernel sg_rmsprop_kernel = {
    .name = "rmsprop", .integers = INTEGERS, .check = check_rmsprop, .run = run_rmsprop};
