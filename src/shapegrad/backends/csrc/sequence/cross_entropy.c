// Cross-entropy of rows of logits: -sum(shares * log_softmax(logits)). ops/cross_entropy.py defines the shares.
//
// integers: ignore_index, whether to take the mean. reals: label smoothing.
#include "rows.h"

// Both kernels have two operands of their own, and then these.
enum { LOGITS = 2, LABELS, PROBABILITIES, CLASS_WEIGHTS };
#define SHARED_OPERANDS                                                                               \
    "in real[rows classes] inner, in i64[rows] dense optional, in real[rows classes] inner optional," \
    "in real[classes] dense optional"

typedef struct {
    const sg_call *call;
    const sg_array *logits, *probabilities;
    const int64_t *labels;
    const real *weights;
    int64_t classes, ignored;
    real smoothing;
    bool one_hot; // Only the label's class has a share.
    real scale;   // Of the gradient.
} problem;

static problem read_problem(const sg_call *call) {
    const sg_array *operands = call->operands;
    return (problem){
        .call = call,
        .logits = &operands[LOGITS],
        .probabilities = &operands[PROBABILITIES],
        .labels = operands[LABELS].data,
        .weights = operands[CLASS_WEIGHTS].data,
        .classes = operands[LOGITS].shape[1],
        .ignored = call->integers[0],
        .smoothing = (real)call->reals[0],
        .one_hot = operands[LABELS].data && call->reals[0] == 0,
    };
}

// Returns whether the row counts. If it does and has a label, that is in range.
SG_INLINE bool read_label(const problem *p, int64_t row, int64_t *label) {
    *label = 0;
    if (!p->labels)
        return true;
    *label = ((const volatile int64_t *)p->labels)[row];
    if (*label == p->ignored)
        return false;
    if (*label >= 0 && *label < p->classes)
        return true;
    sg_fail(p->call, SG_INDEX_ERROR, "cross_entropy: label %lld is out of range for %lld classes", (long long)*label,
            (long long)p->classes);
    return false;
}

SG_INLINE real weight_of(const problem *p, int64_t label) { return p->weights ? p->weights[label] : 1; }

// What the sum of the losses is divided by.
static double divisor(const problem *p) {
    int64_t rows = p->logits->shape[0], label;
    if (!p->call->integers[1] || !p->labels)
        return p->call->integers[1] ? (double)rows : 1;
    double total = 0;
    for (int64_t row = 0; row < rows; row++)
        if (read_label(p, row, &label))
            total += weight_of(p, label);
    return total;
}

SG_INLINE sg_vec shares_at(const problem *p, int64_t row, int64_t label, int64_t at) {
    sg_vec plain = p->labels
                       ? sg_keep(sg_iota() == (int32_t)sg_greater(sg_lesser(label - at, SG_LANES), -1), sg_splat(1))
                       : load_at(row_of(p->probabilities, row), at, p->classes);
    sg_vec smoothed = plain * (1 - p->smoothing) + p->smoothing / (real)p->classes;
    return p->weights ? smoothed * load_at(p->weights, at, p->classes) : within(at, p->classes, smoothed);
}

static real loss_of_row(const problem *p, int64_t row) {
    int64_t classes = p->classes, label;
    if (!read_label(p, row, &label))
        return 0;
    const real *x = row_of(p->logits, row);
    real peak = peak_of_row(x, classes), shift = SG_PICK(logf, log)(exponentiate_row(NULL, x, classes, peak));
    if (p->one_hot)
        return weight_of(p, label) == 0 ? 0 : weight_of(p, label) * (peak - x[label] + shift);
    row_sum loss = {0};
    for (int64_t at = 0; at < classes; at += SG_LANES) {
        sg_vec shares = shares_at(p, row, label, at);
        add_at(&loss, at, sg_keep(shares != 0.0f, shares * (peak - load_at(x, at, classes) + shift)));
    }
    return total_of(loss);
}

static void loss_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const problem *p = context;
    real *losses = p->call->operands[1].data;
    span rows = rows_of_task(p->logits, task);
    for (int64_t row = rows.start; row < rows.stop; row++)
        losses[row] = loss_of_row(p, row);
}

static void run_loss(const sg_call *call) {
    problem p = read_problem(call);
    sg_parallel(call, row_task_count(p.logits), p.logits->size * EXP_WORK, 0, loss_task, &p);
    real *reduced = call->operands[0].data;
    if (reduced)
        *reduced = (real)(sum_of_row(call->operands[1].data, p.logits->shape[0]) / divisor(&p));
}

static const char *check_target(sg_call *call) {
    SG_REQUIRE(!call->operands[LABELS].data != !call->operands[PROBABILITIES].data);
    return NULL;
}

const sg_kernel sg_cross_entropy_kernel = {
    .name = "cross_entropy",
    .signature = "out real[] optional, out real[rows] dense," SHARED_OPERANDS, // The sum or mean, and each row's loss.
    .integers = 2,
    .reals = 1,
    .check = check_target,
    .run = run_loss,
};

// Returns false, having written nothing, if no class has a share.
static bool gradient_of_row(const problem *p, int64_t row, real *dx, real scale) {
    int64_t classes = p->classes, label;
    const real *x = row_of(p->logits, row);
    if (!read_label(p, row, &label))
        return false;
    if (p->one_hot) {
        real share = weight_of(p, label);
        if (share == 0)
            return false;
        softmax_row(dx, x, classes, share * scale);
        dx[label] -= share * scale;
        return true;
    }
    row_sum total = {0};
    sg_ivec any = {0};
    for (int64_t at = 0; at < classes; at += SG_LANES) {
        sg_vec shares = shares_at(p, row, label, at);
        add_at(&total, at, shares);
        any |= shares != 0.0f;
    }
    if (!sg_any(any))
        return false;
    softmax_row(dx, x, classes, total_of(total));
    for (int64_t at = 0; at < classes; at += SG_LANES)
        store_at(dx, at, classes, (load_at(dx, at, classes) - shares_at(p, row, label, at)) * scale);
    return true;
}

static void gradient_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const problem *p = context;
    const sg_array *dx = &p->call->operands[0], *d_losses = &p->call->operands[1];
    span rows = rows_of_task(p->logits, task);
    for (int64_t row = rows.start; row < rows.stop; row++)
        if (!gradient_of_row(p, row, row_of(dx, row), *row_of(d_losses, row) * p->scale))
            memset(row_of(dx, row), 0, (size_t)p->classes * sizeof(real));
}

static void run_gradient(const sg_call *call) {
    problem p = read_problem(call);
    p.scale = (real)(1 / divisor(&p));
    sg_parallel(call, row_task_count(p.logits), p.logits->size * EXP_WORK, 0, gradient_task, &p);
}

const sg_kernel sg_cross_entropy_gradient_kernel = {
    .name = "cross_entropy_gradient",
    .signature = "out real[rows classes] inner, in real[rows]," SHARED_OPERANDS,
    .integers = 2,
    .reals = 1,
    .check = check_target,
    .run = run_gradient,
};
