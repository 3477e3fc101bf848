// Dot products of rows that are looked up: dots[entry, head] = sum(first[i[entry], head] * second[j[entry], head]).
#include "positions.h"
#include "reduce.h"
#include "simd.h"

enum { DOTS, FIRST, FIRST_LOOKUP, SECOND, SECOND_LOOKUP };
enum { AHEAD = 8, TASK_ELEMENTS = 64 * 1024 };

static int64_t row_size(const sg_call *call) { return call->operands[FIRST].shape[1] * call->operands[FIRST].shape[2]; }

static int64_t entries_per_task(const sg_call *call) { return sg_divide_up(TASK_ELEMENTS, row_size(call)); }

// Returns the row of side 0 or 1, or NULL if the call has failed.
SG_INLINE const real *look_up(const sg_call *call, int side, int64_t entry) {
    const sg_array *table = &call->operands[side ? SECOND : FIRST], *lookup = table + 1;
    const int64_t *ids = lookup->data;
    uint64_t soon = (uint64_t)ids[sg_lesser(entry + AHEAD, lookup->size - 1) * lookup->strides[0]];
    sg_prefetch_row((uintptr_t)table->data + soon * (uint64_t)table->strides[0] * SG_REAL_BYTES,
                    row_size(call) * SG_REAL_BYTES);
    int64_t row = sg_position(call, ids[entry * lookup->strides[0]], table->shape[0], call->integers[side]);
    return row < 0 ? NULL : (const real *)table->data + row * table->strides[0];
}

static void dots_task(const void *context, int64_t task, void *scratch) {
    const sg_call *call = context;
    const sg_array *dots = &call->operands[DOTS], *first = &call->operands[FIRST], *second = &call->operands[SECOND];
    int64_t heads = first->shape[1], width = first->shape[2], start = task * entries_per_task(call);
    real *products = scratch;
    for (int64_t entry = start, stop = sg_lesser(start + entries_per_task(call), dots->shape[0]); entry < stop;
         entry++) {
        const real *a = look_up(call, 0, entry), *b = look_up(call, 1, entry);
        for (int64_t head = 0; a && b && head < heads; head++) {
            const real *x = a + head * first->strides[1], *y = b + head * second->strides[1];
            for (int64_t j = 0; j < width; j += SG_LANES)
                sg_store(products + j, sg_load_partial(x + j, width - j) * sg_load_partial(y + j, width - j));
            ((real *)dots->data)[entry * heads + head] = sg_sum_line(products, width);
        }
    }
}

static void run_dot_rows(const sg_call *call) {
    int64_t count = call->operands[DOTS].shape[0], width = call->operands[FIRST].shape[2];
    int64_t tasks = sg_divide_up(count, entries_per_task(call));
    size_t scratch = (size_t)sg_round_up(width, SG_LANES) * sizeof(real);
    sg_parallel(call, tasks, tasks > 1 ? SG_PARALLEL_WORK : 0, scratch, dots_task, call);
}

static const char *check_dot_rows(sg_call *call) {
    SG_REQUIRE(row_size(call) > 0);
    return NULL;
}

// The integers say what each lookup is held to.
const sg_kernel sg_dot_rows_kernel = {
    .name = "dot_rows",
    .signature = "out real[count heads] dense, in real[_ heads width] inner, in i64[count], "
                 "in real[_ heads width] inner, in i64[count]",
    .integers = 2,
    .check = check_dot_rows,
    .run = run_dot_rows,
};
