// Pooling and interpolation, from one sparse table for each spatial axis (see axis_maps.py).
//
// The integers describe the rows and then the columns. Those of a pooling are an `sg_windows` each.
// Every kernel gathers, so no two tasks write the same pixel and no value in an operand is used as an address.
#include <stdlib.h>

#include "maxima.h"
#include "taps.h"

typedef struct {
    const sg_call *call;
    const sg_array *to, *from;
    sg_taps rows, columns;
} pooling_job;

// One output pixel, and its entries in the two tables.
typedef struct {
    int64_t sample, row, column;
    int64_t first_row, end_row, first_column, end_column;
} window;

// The first operand is the result, and the last is the image that the tables point into.
static pooling_job job_of(const sg_call *call) {
    return (pooling_job){.call = call, .to = &call->operands[0], .from = &call->operands[call->operand_count - 1]};
}

static const char *check_images(sg_call *call) {
    pooling_job job = job_of(call);
    SG_REQUIRE(sg_none_empty(call));
    SG_REQUIRE(job.to->shape[1] * job.to->shape[2] <= INT32_MAX);
    SG_REQUIRE(job.from->shape[1] * job.from->shape[2] <= INT32_MAX);
    return NULL;
}

static const char *check_pooling(sg_call *call) {
    const char *problem = check_images(call);
    for (int axis = 0; !problem && axis < 2; axis++)
        problem = sg_check_windows(call->integers + axis * SG_WINDOWS_INTEGERS);
    return problem;
}

enum { VECTORS = 2 }; // Of channels, for each walk through a window.

typedef void (*window_function)(const pooling_job *job, window at, int64_t channel, int vectors, int64_t lanes);

// Calls `compute` for every pixel and block of channels in one row of the result.
SG_INLINE void for_each_window(const pooling_job *job, int64_t index, window_function compute) {
    const int64_t height = job->to->shape[1], width = job->to->shape[2], channels = job->to->shape[3];
    window at = {.sample = index / height, .row = index % height};
    at.first_row = job->rows.starts[at.row], at.end_row = job->rows.starts[at.row + 1];
    for (; at.column < width; at.column++) {
        at.first_column = job->columns.starts[at.column], at.end_column = job->columns.starts[at.column + 1];
        int64_t c = 0;
        for (; c + VECTORS * SG_LANES <= channels; c += VECTORS * SG_LANES)
            compute(job, at, c, VECTORS, SG_LANES);
        for (; c < channels; c += SG_LANES)
            compute(job, at, c, 1, channels - c);
    }
}

static void run_rows(const pooling_job *job, sg_task task) {
    sg_parallel(job->call, job->to->shape[0] * job->to->shape[1], job->to->size + job->from->size, 0, task, job);
}

static void run_pooling(const sg_call *call, sg_task task) {
    pooling_job job = job_of(call);
    const int64_t *inputs = job.from->shape, *outputs = job.to->shape;
    void *rows = sg_tabulate_windows(call->integers, inputs[1], outputs[1], &job.rows);
    void *columns = sg_tabulate_windows(call->integers + SG_WINDOWS_INTEGERS, inputs[2], outputs[2], &job.columns);
    if (rows && columns)
        run_rows(&job, task);
    else
        sg_fail(call, SG_MEMORY_ERROR, "no memory for the windows of a pooling");
    free(rows);
    free(columns);
}

SG_INLINE void weigh_window(const pooling_job *job, window at, int64_t c, int vectors, int64_t lanes) {
    const double *row_weights = job->rows.weights, *column_weights = job->columns.weights;
    sg_vec totals[VECTORS] = {0};
    for (int64_t i = at.first_row; i < at.end_row; i++) {
        sg_vec sums[VECTORS] = {0};
        for (int64_t j = at.first_column; j < at.end_column; j++) {
            const real *x = sg_pixel(job->from, at.sample, job->rows.positions[i], job->columns.positions[j]) + c;
            SG_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v] = sg_fma(sg_load_partial(x + v * SG_LANES, lanes), sg_splat((real)column_weights[j]), sums[v]);
        }
        SG_UNROLL
        for (int v = 0; v < vectors; v++)
            totals[v] = sg_fma(sums[v], sg_splat((real)row_weights[i]), totals[v]);
    }
    real *y = sg_pixel(job->to, at.sample, at.row, at.column) + c;
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        sg_store_partial(y + v * SG_LANES, totals[v], lanes);
}

static void resample_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    for_each_window(context, index, weigh_window);
}

static sg_taps table_at(const int64_t *integers, const double *weights, int64_t outputs) {
    return (sg_taps){integers, integers + outputs + 1, weights, integers[outputs]};
}

static const char *check_resample(sg_call *call) {
    const char *problem = check_images(call);
    if (problem)
        return problem;
    pooling_job job = job_of(call);
    int64_t used = 0, weights = 0;
    for (int axis = 1; axis <= 2; axis++) {
        int64_t outputs = job.to->shape[axis];
        SG_REQUIRE(used + outputs < call->integer_count);
        sg_taps table = table_at(call->integers + used, NULL, outputs);
        used += outputs + 1;
        SG_REQUIRE(table.starts[0] == 0 && table.count <= call->integer_count - used);
        for (int64_t i = 0; i < outputs; i++)
            SG_REQUIRE(table.starts[i] <= table.starts[i + 1]);
        for (int64_t k = 0; k < table.count; k++)
            SG_REQUIRE(table.positions[k] >= 0 && table.positions[k] < job.from->shape[axis]);
        used += table.count, weights += table.count;
    }
    SG_REQUIRE(call->real_count == weights);
    return NULL;
}

static void run_resample(const sg_call *call) {
    pooling_job job = job_of(call);
    job.rows = table_at(call->integers, call->reals, job.to->shape[1]);
    job.columns = table_at(job.rows.positions + job.rows.count, call->reals + job.rows.count, job.to->shape[2]);
    run_rows(&job, resample_task);
}

// Integers, for each axis: `outputs + 1` starts, and then the positions. Reals: a weight for each position.
const sg_kernel sg_resample_kernel = {
    .name = "resample",
    .signature = "out real[batch _ _ channels] inner, in real[batch _ _ channels] inner",
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_resample,
    .run = run_resample,
};

static void run_average_pool(const sg_call *call) { run_pooling(call, resample_task); }

const sg_kernel sg_average_pool_kernel = {
    .name = "average_pool",
    .signature = "out real[batch _ _ channels] inner, in real[batch _ _ channels] inner",
    .integers = 2 * SG_WINDOWS_INTEGERS,
    .check = check_pooling,
    .run = run_average_pool,
};

SG_INLINE int32_t *positions_at(const pooling_job *job, int64_t sample, int64_t row, int64_t column) {
    const sg_array *array = &job->call->operands[1];
    return (int32_t *)array->data + sample * array->strides[0] + row * array->strides[1] + column * array->strides[2];
}

SG_INLINE void search_window(const pooling_job *job, window at, int64_t c, int vectors, int64_t lanes) {
    const int64_t *rows = job->rows.positions, *columns = job->columns.positions, width = job->from->shape[2];
    bool empty = at.first_row == at.end_row || at.first_column == at.end_column;
    sg_maxima best[VECTORS];
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        best[v] = sg_first_maxima(sg_splat(-INFINITY),
                                  empty ? SG_NOWHERE : rows[at.first_row] * width + columns[at.first_column]);
    for (int64_t i = at.first_row; i < at.end_row; i++)
        for (int64_t j = at.first_column; j < at.end_column; j++) {
            const real *x = sg_pixel(job->from, at.sample, rows[i], columns[j]) + c;
            SG_UNROLL
            for (int v = 0; v < vectors; v++)
                sg_challenge(&best[v], sg_load_partial(x + v * SG_LANES, lanes), rows[i] * width + columns[j]);
        }
    real *y = sg_pixel(job->to, at.sample, at.row, at.column) + c;
    int32_t *positions = positions_at(job, at.sample, at.row, at.column) + c;
    const sg_range range = sg_range_of(job->call);
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        sg_store_maxima(y + v * SG_LANES, positions + v * SG_LANES, best[v], range, lanes);
}

static void max_pool_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    for_each_window(context, index, search_window);
}

static void run_max_pool(const sg_call *call) { run_pooling(call, max_pool_task); }

// Gives the maxima and where in the flattened image they stood. Reals: the activation's range.
const sg_kernel sg_max_pool_kernel = {
    .name = "max_pool",
    .signature = "out real[batch height width channels] inner, out i32[batch height width channels] inner, "
                 "in real[batch _ _ channels] inner",
    .integers = 2 * SG_WINDOWS_INTEGERS,
    .reals = 2,
    .check = check_pooling,
    .run = run_max_pool,
};

// The tables lead from a pixel to the windows that hold it.
SG_INLINE void collect_windows(const pooling_job *job, window at, int64_t c, int vectors, int64_t lanes) {
    int64_t here = at.row * job->to->shape[2] + at.column;
    sg_vec sums[VECTORS] = {0};
    for (int64_t i = at.first_row; i < at.end_row; i++)
        for (int64_t j = at.first_column; j < at.end_column; j++) {
            int64_t row = job->rows.positions[i], column = job->columns.positions[j];
            const real *dy = sg_pixel(job->from, at.sample, row, column) + c;
            const int32_t *positions = positions_at(job, at.sample, row, column) + c;
            SG_UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v] += sg_load_routed(dy + v * SG_LANES, positions + v * SG_LANES, here, lanes);
        }
    real *dx = sg_pixel(job->to, at.sample, at.row, at.column) + c;
    SG_UNROLL
    for (int v = 0; v < vectors; v++)
        sg_store_partial(dx + v * SG_LANES, sums[v], lanes);
}

static void gradient_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    for_each_window(context, index, collect_windows);
}

static void run_gradient(const sg_call *call) { run_pooling(call, gradient_task); }

const sg_kernel sg_max_pool_gradient_kernel = {
    .name = "max_pool_gradient",
    .signature = "out real[batch _ _ channels] inner, in i32[batch height width channels] inner, "
                 "in real[batch height width channels] inner",
    .integers = 2 * SG_WINDOWS_INTEGERS,
    .check = check_pooling,
    .run = run_gradient,
};
