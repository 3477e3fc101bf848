// The gradient of a narrow layer's weight: a product with a transposed A, a small result and a long depth. Each thread
// takes a run of the depth, which mostly is the rows that it has just written, where a piece of C would need all of
// them.
#include <stdlib.h>

#include "tile.h"

enum { LEAST_DEPTH_PER_SIDE = 2, MOST_ELEMENTS = 64 * 1024, LONGEST_TASK = 1 << 30 };

typedef struct {
    const sg_product *product;
    real *partials; // The first run is summed into C, and the others here.
    int64_t runs;
} split;

bool sg_suits_depth_split(const sg_product *p) {
    int64_t threads = sg_thread_count(), depth = p->k / threads;
    return threads > 1 && p->a.column_stride != 1 && p->m * p->n * (threads - 1) <= MOST_ELEMENTS &&
           depth >= LEAST_DEPTH_PER_SIDE * sg_greater(p->m, p->n) && depth <= LONGEST_TASK / (p->m * p->n);
}

static void run_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const split *s = context;
    const sg_product *p = s->product;
    int64_t start = sg_part_start(p->k, s->runs, index);
    sg_gemm(&(sg_product){
        .m = p->m,
        .n = p->n,
        .k = sg_part_start(p->k, s->runs, index + 1) - start,
        .a = sg_matrix_from(p->a, 0, start),
        .b = sg_matrix_from(p->b, start, 0),
        .c = index ? s->partials + (index - 1) * p->m * p->n : p->c,
        .c_stride = index ? p->n : p->c_stride,
        .accumulate = p->accumulate && index == 0,
    });
}

static void add_partials(const split *s) {
    const sg_product *p = s->product;
    for (int64_t i = 0; i < p->m; i++)
        for (int64_t j = 0, left = p->n; left > 0; j += SG_LANES, left -= SG_LANES) {
            real *to = p->c + i * p->c_stride + j;
            sg_vec sum = sg_load_partial(to, left);
            for (int64_t run = 0; run < s->runs - 1; run++)
                sum += sg_load_partial(s->partials + (run * p->m + i) * p->n + j, left);
            if (p->bias)
                sum += sg_load_partial(p->bias + j, left);
            sg_store_partial(to, p->relu ? sg_max(sg_zero(), sum) : sum, left);
        }
}

void sg_multiply_by_depths(const sg_call *call, const sg_product *p) {
    int64_t runs = sg_greater(sg_thread_count(), 2);
    split s = {p, malloc((size_t)((runs - 1) * p->m * p->n) * sizeof(real)), runs};
    if (!s.partials) {
        sg_fail(call, SG_MEMORY_ERROR, "no memory for the partial sums of a product");
        return;
    }
    sg_parallel(call, runs, SG_PARALLEL_WORK, 0, run_task, &s);
    add_partials(&s);
    free(s.partials);
    if (p->epilogue)
        p->epilogue(p->context, (sg_block){p->origin_row, p->origin_column, p->m, p->n});
}
