// One recurrent layer in one direction, over a whole sequence. ops/recurrence.py has the terms and the formulas.
//
// integers: the cell, whether the last step comes first.
#include "gemm.h"
#include "rows.h"

typedef enum { TANH, RELU, GRU, LSTM } cell_kind;

// Both kernels start with these. PACKED is scratch for the weight, as the products read it.
enum { DRIVE, WEIGHT, PACKED, FEEDBACK };
#define SHARED_OPERANDS "in real[steps batch gates] inner, in real[gates hidden], out real[_] dense optional,"

enum { STATES = FEEDBACK + 1, INITIAL, BIAS };
enum { PREVIOUS = FEEDBACK + 1, D_STATES, D_DRIVE, D_FEEDBACK, D_STATE };

typedef struct {
    const sg_call *call;
    const sg_array *operands;
    cell_kind cell;
    int64_t steps, batch, gates, hidden;
    int64_t parts; // The batch is cut into this many, which go through time on their own.
    sg_product product;
} problem;

// Row `sample` of step `t`, in an operand whose last axes are (steps, batch, width).
SG_INLINE real *row_at(const sg_array *array, int64_t t, int64_t sample) {
    const int64_t *strides = array->strides + array->rank - 3;
    return (real *)array->data + t * strides[0] + sample * strides[1];
}

// An LSTM's c lies one part after its h.
SG_INLINE real *memory_at(const sg_array *array, int64_t t, int64_t sample) {
    return row_at(array, t, sample) + array->strides[0];
}

SG_INLINE int64_t step_at(const problem *p, int64_t order) {
    return p->call->integers[1] ? p->steps - 1 - order : order;
}

// One vector of hidden units of one sample at one step.
typedef struct {
    const real *drive, *feedback;
    int64_t at, hidden;
} units;

SG_INLINE sg_vec block_of(units u, const real *row, int block) {
    return load_at(row + block * u.hidden, u.at, u.hidden);
}
SG_INLINE void set_block(units u, real *row, int block, sg_vec x) {
    store_at(row + block * u.hidden, u.at, u.hidden, x);
}
// A row is read at several places at once, in runs too short for the hardware to see. The address may overshoot.
SG_INLINE void fetch_next_sample(units u, const real *row, int block, int blocks) {
    __builtin_prefetch((const void *)((uintptr_t)row + (uintptr_t)((block + blocks) * u.hidden + u.at) * sizeof(real)));
}
SG_INLINE sg_vec gate(units u, int block) { return block_of(u, u.drive, block) + block_of(u, u.feedback, block); }

typedef struct {
    sg_vec write, forget, candidate, show;
} lstm_gates;

enum { RUN = 32 };

// The gates of `u`. They are worked out for RUN vectors at a time: in one long chain of exp and division from the gates
// to the state, the CPU would mostly wait.
SG_INLINE lstm_gates open_gates(units u, lstm_gates run[RUN]) {
    int place = (int)(u.at / SG_LANES % RUN);
    for (int i = 0; place == 0 && i < RUN && u.at < u.hidden; i++, u.at += SG_LANES) {
        SG_UNROLL
        for (int block = 0; block < 4; block++)
            fetch_next_sample(u, u.drive, block, 4), fetch_next_sample(u, u.feedback, block, 4);
        run[i] =
            (lstm_gates){sg_sigmoid(gate(u, 0)), sg_sigmoid(gate(u, 1)), sg_tanh(gate(u, 2)), sg_sigmoid(gate(u, 3))};
    }
    return run[place];
}

typedef struct {
    sg_vec reset, update, recalled, fresh;
} gru_values;

SG_INLINE gru_values gru(units u) {
    sg_vec reset = sg_sigmoid(gate(u, 0)), recalled = block_of(u, u.feedback, 2);
    return (gru_values){reset, sg_sigmoid(gate(u, 1)), recalled, sg_tanh(block_of(u, u.drive, 2) + reset * recalled)};
}

static units units_of(const problem *p, int64_t t, int64_t sample) {
    return (units){row_at(&p->operands[DRIVE], t, sample), row_at(&p->operands[FEEDBACK], t, sample), 0, p->hidden};
}

static void advance(const problem *p, int64_t t, int64_t sample, const real *old_h, const real *old_c) {
    real *h = row_at(&p->operands[STATES], t, sample), *c = memory_at(&p->operands[STATES], t, sample);
    lstm_gates run[RUN];
    for (units u = units_of(p, t, sample); u.at < u.hidden; u.at += SG_LANES) {
        if (p->cell == LSTM) {
            lstm_gates v = open_gates(u, run);
            sg_vec memory = v.forget * block_of(u, old_c, 0) + v.write * v.candidate;
            fetch_next_sample(u, h, 0, 1), fetch_next_sample(u, c, 0, 1);
            set_block(u, h, 0, v.show * sg_tanh(memory));
            set_block(u, c, 0, memory);
        } else if (p->cell == GRU) {
            gru_values v = gru(u);
            set_block(u, h, 0, v.fresh + v.update * (block_of(u, old_h, 0) - v.fresh));
        } else {
            set_block(u, h, 0, p->cell == TANH ? sg_tanh(gate(u, 0)) : sg_max(sg_zero(), gate(u, 0)));
        }
    }
}

// With the batch in one part, the threads share each product instead.
static void multiply(const problem *p, span samples, sg_matrix left, real *result, int64_t result_stride) {
    sg_product product = p->product;
    product.m = samples.stop - samples.start, product.a = left, product.c = result, product.c_stride = result_stride;
    if (p->parts > 1)
        sg_gemm(&product);
    else
        sg_gemm_parallel(p->call, &product);
}

static span samples_of(const problem *p, int64_t part) {
    return (span){sg_part_start(p->batch, p->parts, part), sg_part_start(p->batch, p->parts, part + 1)};
}

static void forward_task(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const problem *p = context;
    span samples = samples_of(p, part);
    for (int64_t order = 0; order < p->steps; order++) {
        const sg_array *old = &p->operands[order ? STATES : INITIAL];
        int64_t t = step_at(p, order), before = order ? step_at(p, order - 1) : 0;
        multiply(p, samples, (sg_matrix){row_at(old, before, samples.start), p->hidden, 1},
                 row_at(&p->operands[FEEDBACK], t, samples.start), p->gates);
        for (int64_t sample = samples.start; sample < samples.stop; sample++)
            advance(p, t, sample, row_at(old, before, sample), memory_at(old, before, sample));
    }
}

// Replaces D_STATE by the gradient of the state before step `t`, but for what passes through the weight.
static void retreat(const problem *p, int64_t t, int64_t sample) {
    const sg_array *operands = p->operands;
    const real *old_h = row_at(&operands[PREVIOUS], t, sample), *old_c = memory_at(&operands[PREVIOUS], t, sample);
    const real *given_h = row_at(&operands[D_STATES], t, sample), *given_c = memory_at(&operands[D_STATES], t, sample);
    real *carried_h = row_at(&operands[D_STATE], 0, sample), *carried_c = memory_at(&operands[D_STATE], 0, sample);
    real *d_drive = row_at(&operands[D_DRIVE], t, sample), *d_feedback = row_at(&operands[D_FEEDBACK], t, sample);
    lstm_gates run[RUN];
    for (units u = units_of(p, t, sample); u.at < u.hidden; u.at += SG_LANES) {
        sg_vec d_h = block_of(u, carried_h, 0) + block_of(u, given_h, 0), d_old_h = sg_zero();
        if (p->cell == LSTM) {
            sg_vec old_memory = block_of(u, old_c, 0), d_c = block_of(u, carried_c, 0) + block_of(u, given_c, 0);
            lstm_gates v = open_gates(u, run);
            sg_vec shown = sg_tanh(v.forget * old_memory + v.write * v.candidate);
            fetch_next_sample(u, old_c, 0, 1), fetch_next_sample(u, given_h, 0, 1), fetch_next_sample(u, given_c, 0, 1);
            SG_UNROLL
            for (int block = 0; block < 4; block++)
                fetch_next_sample(u, d_drive, block, 4);
            d_c += d_h * v.show * (1.0f - shown * shown);
            set_block(u, d_drive, 0, d_c * v.candidate * v.write * (1.0f - v.write));
            set_block(u, d_drive, 1, d_c * old_memory * v.forget * (1.0f - v.forget));
            set_block(u, d_drive, 2, d_c * v.write * (1.0f - v.candidate * v.candidate));
            set_block(u, d_drive, 3, d_h * shown * v.show * (1.0f - v.show));
            set_block(u, carried_c, 0, d_c * v.forget);
        } else if (p->cell == GRU) {
            gru_values v = gru(u);
            sg_vec d_fresh = d_h * (1.0f - v.update) * (1.0f - v.fresh * v.fresh);
            sg_vec d_reset = d_fresh * v.recalled * v.reset * (1.0f - v.reset);
            sg_vec d_update = d_h * (block_of(u, old_h, 0) - v.fresh) * v.update * (1.0f - v.update);
            set_block(u, d_drive, 0, d_reset), set_block(u, d_feedback, 0, d_reset);
            set_block(u, d_drive, 1, d_update), set_block(u, d_feedback, 1, d_update);
            set_block(u, d_drive, 2, d_fresh), set_block(u, d_feedback, 2, d_fresh * v.reset);
            d_old_h = d_h * v.update;
        } else if (p->cell == TANH) {
            sg_vec h = sg_tanh(gate(u, 0));
            set_block(u, d_drive, 0, d_h * (1.0f - h * h));
        } else {
            set_block(u, d_drive, 0, sg_keep(gate(u, 0) > 0.0f, d_h));
        }
        set_block(u, carried_h, 0, d_old_h);
    }
}

static void backward_task(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const problem *p = context;
    span samples = samples_of(p, part);
    for (int64_t order = p->steps - 1; order >= 0; order--) {
        int64_t t = step_at(p, order);
        for (int64_t sample = samples.start; sample < samples.stop; sample++)
            retreat(p, t, sample);
        multiply(p, samples, (sg_matrix){row_at(&p->operands[D_FEEDBACK], t, samples.start), p->gates, 1},
                 row_at(&p->operands[D_STATE], 0, samples.start), p->hidden);
    }
}

// `product` lacks only what differs from step to step.
static void run_through_time(const sg_call *call, sg_product product, sg_task task) {
    const sg_array *operands = call->operands;
    const int64_t *shape = operands[DRIVE].shape;
    if (operands[PACKED].data) {
        sg_pack(operands[PACKED].data, product.b, product.k, product.n);
        product.packed_b = operands[PACKED].data, product.b = (sg_matrix){0};
    }
    int64_t parts = sg_greater(sg_lesser(sg_thread_count(), shape[1] / SG_TILE_ROWS), 1);
    problem p = {
        call,  operands, (cell_kind)call->integers[0], shape[0], shape[1], shape[2], operands[WEIGHT].shape[1],
        parts, product,
    };
    if (parts > 1)
        sg_parallel(call, parts, operands[DRIVE].size * EXP_WORK, 0, task, &p);
    else
        task(&p, 0, NULL);
}

static void run_forward(const sg_call *call) {
    const sg_array *weight = &call->operands[WEIGHT];
    sg_product product = {.n = weight->shape[0], .k = weight->shape[1], .bias = call->operands[BIAS].data};
    product.b = (sg_matrix){weight->data, weight->strides[1], weight->strides[0]};
    run_through_time(call, product, forward_task);
}

static void run_backward(const sg_call *call) {
    const sg_array *weight = &call->operands[WEIGHT], *d_state = &call->operands[D_STATE];
    sg_product product = {.n = weight->shape[1], .k = weight->shape[0], .accumulate = true};
    product.b = (sg_matrix){weight->data, weight->strides[0], weight->strides[1]};
    memset(d_state->data, 0, (size_t)d_state->size * sizeof(real));
    run_through_time(call, product, backward_task);
}

// The weight is packed as (depth, width).
static const char *check_cell(const sg_call *call, int64_t depth, int64_t width) {
    const sg_array *operands = call->operands;
    int64_t cell = call->integers[0];
    SG_REQUIRE(cell >= TANH && cell <= LSTM);
    SG_REQUIRE(operands[WEIGHT].shape[0] == operands[WEIGHT].shape[1] * (cell == LSTM ? 4 : cell == GRU ? 3 : 1));
    SG_REQUIRE(operands[STATES].shape[0] == (cell == LSTM ? 2 : 1));
    SG_REQUIRE(!operands[PACKED].data || operands[PACKED].size >= sg_packed_floats(depth, width));
    return NULL;
}

static const char *check_forward(sg_call *call) {
    return check_cell(call, call->operands[WEIGHT].shape[1], call->operands[WEIGHT].shape[0]);
}

static const char *check_backward(sg_call *call) {
    return check_cell(call, call->operands[WEIGHT].shape[0], call->operands[WEIGHT].shape[1]);
}

const sg_kernel sg_recurrence_kernel = {
    .name = "recurrence",
    .signature = SHARED_OPERANDS "out real[steps batch gates] dense, out real[parts steps batch hidden] dense,"
                                 "in real[parts 1 batch hidden] dense, in real[gates] dense optional",
    .integers = 2,
    .check = check_forward,
    .run = run_forward,
};

// Only a GRU's D_FEEDBACK is written. For the other cells, pass D_DRIVE again.
const sg_kernel sg_recurrence_gradient_kernel = {
    .name = "recurrence_gradient",
    .signature = SHARED_OPERANDS "in real[steps batch gates] inner, in real[parts steps batch hidden] inner,"
                                 "in real[parts steps batch hidden] inner, out real[steps batch gates] dense,"
                                 "out real[steps batch gates] dense, out real[parts 1 batch hidden] dense",
    .integers = 2,
    .check = check_backward,
    .run = run_backward,
};
