// Looking up rows of a table, and summing their gradients back into one.
#include "rows.h"

// Returns whether the index at `position` names one of `rows` rows.
SG_INLINE bool read_index(const sg_call *call, const int64_t *indices, int64_t position, int64_t rows, int64_t *index) {
    *index = ((const volatile int64_t *)indices)[position];
    if (*index >= 0 && *index < rows)
        return true;
    sg_fail(call, SG_INDEX_ERROR, "embedding: index %lld is out of range for %lld rows", (long long)*index,
            (long long)rows);
    return false;
}

static void lookup_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    const sg_array *found = &call->operands[0], *table = &call->operands[2];
    int64_t item = sg_item_size(table->dtype), index;
    span positions = rows_of_task(found, task);
    for (int64_t position = positions.start; position < positions.stop; position++) {
        if (!read_index(call, call->operands[1].data, position, table->shape[0], &index))
            return;
        memmove((char *)found->data + position * found->strides[0] * item,
                (const char *)table->data + index * table->strides[0] * item, (size_t)(table->shape[1] * item));
    }
}

static void run_lookup(const sg_call *call) {
    const sg_array *found = &call->operands[0];
    sg_parallel(call, row_task_count(found), found->size, 0, lookup_task, call);
}

static const char *check_lookup(sg_call *call) {
    SG_REQUIRE(call->operands[0].dtype == call->operands[2].dtype);
    return NULL;
}

const sg_kernel sg_embedding_kernel = {
    .name = "embedding",
    .signature = "out any[count width] inner, in i64[count] dense, in any[rows width] inner",
    .check = check_lookup,
    .run = run_lookup,
};

typedef struct {
    const sg_call *call;
    int64_t parts;
} scatter;

// A task owns a run of the table's rows and reads every index, so each row is summed in order by one thread.
static void scatter_task(const void *context, int64_t part, void *scratch) {
    (void)scratch;
    const scatter *job = context;
    const sg_array *table = &job->call->operands[0], *indices = &job->call->operands[1], *dy = &job->call->operands[2];
    int64_t rows = table->shape[0], width = table->shape[1], padding = job->call->integers[0], index;
    span owned = {sg_part_start(rows, job->parts, part), sg_part_start(rows, job->parts, part + 1)};
    memset(row_of(table, owned.start), 0, (size_t)((owned.stop - owned.start) * width) * sizeof(real));
    for (int64_t position = 0; position < indices->size; position++) {
        if (!read_index(job->call, indices->data, position, rows, &index))
            return;
        if (index < owned.start || index >= owned.stop || index == padding)
            continue;
        const real *from = row_of(dy, position);
        real *to = row_of(table, index);
        for (int64_t at = 0; at < width; at += SG_LANES)
            store_at(to, at, width, load_at(to, at, width) + load_at(from, at, width));
    }
}

static void run_scatter(const sg_call *call) {
    int64_t work = call->operands[0].size + call->operands[2].size;
    scatter job = {call, work < SG_PARALLEL_WORK ? 1 : sg_thread_count()};
    sg_parallel(call, job.parts, work, 0, scatter_task, &job);
}

// integers[0] is the row that gets no gradient, or -1.
const sg_kernel sg_embedding_gradient_kernel = {
    .name = "embedding_gradient",
    .signature = "out real[rows width] dense, in i64[count] dense, in real[count width] inner",
    .integers = 1,
    .run = run_scatter,
};
