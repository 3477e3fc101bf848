// Max pooling over three axes, from a table of each axis's windows, and its gradient.
#include <math.h>
#include <string.h>

#include "real.h"

enum { AXES = 3, NOWHERE = -1 };

typedef struct {
    const sg_array *to, *positions, *from;
    const int64_t *starts[AXES], *taps[AXES]; // Output i reads taps[k], for k from starts[i] up to starts[i + 1].
} volume_plan;

// The integers are each axis's starts and then its taps. Returns whether they are, and stay inside the input.
static bool read_tables(volume_plan *plan, const sg_call *call) {
    *plan = (volume_plan){.to = &call->operands[0], .positions = &call->operands[1], .from = &call->operands[2]};
    const int64_t *next = call->integers, *end = next + call->integer_count;
    for (int axis = 0; axis < AXES; axis++) {
        int64_t outputs = plan->to->shape[1 + axis];
        if (end - next <= outputs || next[0] != 0)
            return false;
        const int64_t *starts = plan->starts[axis] = next, *taps = plan->taps[axis] = next + outputs + 1;
        for (int64_t i = 0; i < outputs; i++)
            if (starts[i] > starts[i + 1] || starts[i + 1] > end - taps)
                return false;
        for (next = taps; next < taps + starts[outputs]; next++)
            if (*next < 0 || *next >= plan->from->shape[1 + axis])
                return false;
    }
    return next == end;
}

// A tie goes to the first in reading order, and of several NaNs the last wins.
static void pool_slice(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const volume_plan *plan = context;
    const int64_t *out = plan->to->shape, *in = plan->from->shape, *const *starts = plan->starts;
    const real *from = (const real *)plan->from->data + index / out[1] * in[1] * in[2] * in[3];
    for (int64_t z = index % out[1], y = 0, place = index * out[2] * out[3]; y < out[2]; y++) {
        for (int64_t x = 0; x < out[3]; x++, place++) {
            real best = -INFINITY;
            int64_t position = NOWHERE;
            for (int64_t i = starts[0][z]; i < starts[0][z + 1]; i++) {
                for (int64_t j = starts[1][y]; j < starts[1][y + 1]; j++) {
                    int64_t row = (plan->taps[0][i] * in[2] + plan->taps[1][j]) * in[3];
                    for (int64_t k = starts[2][x]; k < starts[2][x + 1]; k++) {
                        int64_t at = row + plan->taps[2][k];
                        real value = from[at];
                        if (__builtin_expect(value != value, 0) || position == NOWHERE)
                            best = value, position = at;
                        position += (at - position) & -(int64_t)(value > best); // A branch would be mispredicted.
                        best = value > best ? value : best;
                    }
                }
            }
            ((real *)plan->to->data)[place] = best, ((int32_t *)plan->positions->data)[place] = (int32_t)position;
        }
    }
}

static void run_pool(const sg_call *call) {
    volume_plan plan;
    read_tables(&plan, call);
    sg_parallel(call, plan.to->shape[0] * plan.to->shape[1], plan.from->size * 4, 0, pool_slice, &plan);
}

static const char *check_pool(sg_call *call) {
    volume_plan plan;
    SG_REQUIRE(read_tables(&plan, call));
    return NULL;
}

const sg_kernel sg_max_pool_volume_kernel = {
    .name = "max_pool_volume",
    .signature = "out real[volumes d h w] dense, out i32[volumes d h w] dense, in real[volumes _ _ _] dense",
    .integers = SG_ANY_COUNT,
    .check = check_pool,
    .run = run_pool,
};

static void route_volume(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_array *operands = ((const sg_call *)context)->operands;
    int64_t size = operands[0].shape[1], count = operands[1].shape[1];
    real *to = (real *)operands[0].data + index * size;
    memset(to, 0, (size_t)size * sizeof(real));
    for (int64_t i = index * count; i < (index + 1) * count; i++) {
        int64_t position = ((const int32_t *)operands[1].data)[i];
        if (position >= 0 && position < size)
            to[position] += ((const real *)operands[2].data)[i];
    }
}

static void run_route(const sg_call *call) {
    sg_parallel(call, call->operands[0].shape[0], call->operands[0].size, 0, route_volume, call);
}

const sg_kernel sg_max_pool_volume_gradient_kernel = {
    .name = "max_pool_volume_gradient",
    .signature = "out real[volumes _] dense, in i32[volumes count] dense, in real[volumes count] dense",
    .run = run_route,
};
