// Elementwise work on the dtypes that chains do not hold: labels, positions and counts, and casts to them.
#include <string.h>

#include "dtypes.h"

enum { RUN = 256, RUNS_PER_TASK = 64 };

// Sums and products wrap round, as NumPy's do. elementwise.py lists the same names in the same order.
#define OPERATIONS(X)                                                                                          \
    X(astype, x)                                                                                               \
    X(add, (uint64_t)x + (uint64_t)y)                                                                          \
    X(subtract, (uint64_t)x - (uint64_t)y)                                                                     \
    X(multiply, (uint64_t)x *(uint64_t)y)                                                                      \
    X(negative, -(uint64_t)x)                                                                                  \
    X(abs, x < 0 ? -(uint64_t)x : (uint64_t)x)                                                                 \
    X(floor_divide, y == 0 ? 0 : y == -1 ? (int64_t)-(uint64_t)x : x / y - (x % y != 0 && (x < 0) != (y < 0))) \
    X(remainder, y == 0 || y == -1 ? 0 : x % y + (x % y != 0 && (x < 0) != (y < 0) ? y : 0))                   \
    X(maximum, sg_greater(x, y))                                                                               \
    X(minimum, sg_lesser(x, y))                                                                                \
    X(equal, x == y)                                                                                           \
    X(not_equal, x != y)                                                                                       \
    X(less, (x < y))                                                                                           \
    X(less_equal, x <= y)                                                                                      \
    X(greater, (x > y))                                                                                        \
    X(greater_equal, x >= y)                                                                                   \
    X(bitwise_and, (x & y))                                                                                    \
    X(bitwise_or, x | y)                                                                                       \
    X(bitwise_xor, x ^ y)                                                                                      \
    X(where, x ? y : z)                                                                                        \
    X(class_indices, checked_label(call, x, y))

#define ENUMERATE(name, formula) OPERATION_##name,
enum { OPERATIONS(ENUMERATE) OPERATION_COUNT };

static int64_t checked_label(const sg_call *call, int64_t label, int64_t classes) {
    if (label < 0 || label >= classes)
        sg_fail(call, SG_INDEX_ERROR, "label %lld is out of range for %lld classes", (long long)label,
                (long long)classes);
    return label;
}

#define APPLY(name, formula)                                              \
    case OPERATION_##name:                                                \
        for (int64_t i = 0; i < count; i++) {                             \
            int64_t x = values[0][i], y = values[1][i], z = values[2][i]; \
            values[0][i] = ((void)y, (void)z, (int64_t)(formula));        \
        }                                                                 \
        break;

// Leaves the results in values[0].
static void apply(const sg_call *call, int64_t values[3][RUN], int64_t count) {
    switch (call->integers[0]) { OPERATIONS(APPLY) }
}

static void integers_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *to = &call->operands[0];
    int last = to->rank - 1;
    int64_t values[3][RUN], end = sg_lesser((index + 1) * RUN * RUNS_PER_TASK, to->size);
    for (int64_t done = index * RUN * RUNS_PER_TASK, count; done < end; done += count) {
        count = sg_lesser(sg_lesser(RUN, end - done), to->shape[last] - done % to->shape[last]);
        char *results = sg_element(to, done);
        if (to->dtype == SG_FLOAT64) {
            sg_read_doubles((double *)results, sg_element(to + 1, done), to[1].strides[last], to[1].dtype, count);
            continue;
        }
        for (int i = 0; i < 3; i++) {
            const sg_array *input = &call->operands[1 + i];
            if (input->data)
                sg_read_integers(values[i], sg_element(input, done), input->strides[last], input->dtype, count);
            else
                memset(values[i], 0, (size_t)count * sizeof(int64_t));
        }
        apply(call, values, count);
        sg_write_integers(results, 1, to->dtype, values[0], count);
    }
}

static void run_integers(const sg_call *call) {
    int64_t size = call->operands[0].size;
    sg_parallel(call, sg_divide_up(size, RUN * RUNS_PER_TASK), size, 0, integers_task, call);
}

static const char *check_integers(sg_call *call) {
    const sg_array *to = &call->operands[0];
    SG_REQUIRE(call->integers[0] >= 0 && call->integers[0] < OPERATION_COUNT && to->rank >= 1);
    SG_REQUIRE(sg_is_integral(to->dtype) || (to->dtype == SG_FLOAT64 && call->integers[0] == OPERATION_astype));
    for (const sg_array *input = to + 1; input < to + call->operand_count; input++)
        SG_REQUIRE(!input->data || (sg_is_plain(input->dtype) && sg_same_shape(to, input)));
    return NULL;
}

// The integer is the operation. `astype` may also give float64.
const sg_kernel sg_integers_kernel = {
    .name = "integers",
    .signature = "out any[...] inner, in any[...], in any[...] optional, in any[...] optional",
    .integers = 1,
    .check = check_integers,
    .run = run_integers,
};
