// Attention for a few queries, as in decoding with a cache. The keys and values are read once, where they lie and in
// the dtype that they have: each chunk of them meets all the queries that share it while it is in L1.
#include "../basic/dtypes.h"
#include "attention.h"

enum {
    CHAINS =
        8, // So many keys' products, or vectors of a result, are summed side by side to hide an addition's latency.
    CHUNK = CHAINS, // Sources. They are taken from far apart, for the reason in dots.h.
};

// One head's keys, or its values.
typedef struct {
    const char *data;
    int64_t stride, width; // In elements.
    sg_dtype dtype;
} cache;

typedef struct {
    const real *data;
    int64_t stride, count, apart;
} chunk;

typedef struct {
    const sg_call *call;
    attention_sizes sizes;
    int64_t heads_per_task;
} decoding;

static cache cache_of(const sg_array *stack, int64_t head) {
    int axes = stack->rank - 2;
    return (cache){(const char *)stack->data + sg_offset(stack, axes, head) * sg_item_size(stack->dtype),
                   stack->strides[axes], stack->shape[axes + 1], stack->dtype};
}

static const char *source_of(cache from, int64_t source) {
    return from.data + source * from.stride * sg_item_size(from.dtype);
}

// Every `apart`-th source from `first` on.
static chunk read_chunk(cache from, int64_t first, int64_t apart, int64_t sources, real *widened) {
    int64_t count = first + (CHUNK - 1) * apart < sources ? CHUNK : sg_divide_up(sources - first, apart);
    if (from.dtype == SG_REAL)
        return (chunk){(const real *)source_of(from, first), apart * from.stride, count, apart};
    for (int64_t i = 0; i < count; i++)
        sg_read_reals(widened + i * from.width, source_of(from, first + i * apart), 1, from.dtype, from.width);
    return (chunk){widened, from.width, count, apart};
}

SG_INLINE void add_to_dots(sg_vec *sums, const real *query, const real *keys, int64_t stride, int rows, int64_t count) {
    sg_vec part = sg_load_partial(query, count);
    SG_UNROLL
    for (int i = 0; i < rows; i++)
        sums[i] = sg_fma(part, sg_load_partial(keys + i * stride, count), sums[i]);
}

SG_INLINE void dot_rows(real *dots, int64_t apart, const real *query, const real *keys, int64_t stride, int64_t size,
                        int rows) {
    sg_vec sums[CHAINS];
    SG_UNROLL
    for (int i = 0; i < rows; i++)
        sums[i] = sg_zero();
    int64_t at = 0;
    for (; at + SG_LANES <= size; at += SG_LANES)
        add_to_dots(sums, query + at, keys + at, stride, rows, SG_LANES);
    if (at < size)
        add_to_dots(sums, query + at, keys + at, stride, rows, (size - at) % SG_LANES);
    SG_UNROLL
    for (int i = 0; i < rows; i++)
        dots[i * apart] = sg_sum_lanes(sums[i]);
}

static void score_chunk(real *scores, const real *query, chunk keys, int64_t size) {
    if (keys.count == CHUNK)
        dot_rows(scores, keys.apart, query, keys.data, keys.stride, size, CHUNK);
    else
        for (int64_t i = 0; i < keys.count; i++)
            dot_rows(scores + i * keys.apart, 0, query, keys.data + i * keys.stride, 0, size, 1);
}

// Adds `vectors` of the weighted values to the output, each `count` wide.
SG_INLINE void mix_columns(real *output, const real *weights, chunk values, int64_t at, int vectors, int64_t count) {
    sg_vec sums[CHAINS];
    SG_UNROLL
    for (int i = 0; i < vectors; i++)
        sums[i] = sg_load_partial(output + at + i * SG_LANES, count);
    for (int64_t source = 0; source < values.count; source++) {
        const real *value = values.data + source * values.stride + at;
        SG_UNROLL
        for (int i = 0; i < vectors; i++)
            sums[i] =
                sg_fma(sg_splat(weights[source * values.apart]), sg_load_partial(value + i * SG_LANES, count), sums[i]);
    }
    SG_UNROLL
    for (int i = 0; i < vectors; i++)
        sg_store_partial(output + at + i * SG_LANES, sums[i], count);
}

static void mix_chunk(real *output, const real *weights, chunk values, int64_t size) {
    int64_t at = 0;
    for (; at + CHAINS * SG_LANES <= size; at += CHAINS * SG_LANES)
        mix_columns(output, weights, values, at, CHAINS, SG_LANES);
    for (; at + CHAINS / 2 * SG_LANES <= size; at += CHAINS / 2 * SG_LANES)
        mix_columns(output, weights, values, at, CHAINS / 2, SG_LANES);
    for (; at < size; at += SG_LANES)
        mix_columns(output, weights, values, at, 1, size - at);
}

// Turns a query's products into weights, and returns one over their sum.
static real weigh(const sg_call *call, real *scores, int64_t head, int64_t target, int64_t sources) {
    for (int64_t at = 0; at < sources; at += SG_LANES)
        store_at(scores, at, sources, load_at(scores, at, sources) * (real)call->reals[0]);
    if (call->operands[BIAS].data) {
        head_matrix biases = matrix_of(&call->operands[BIAS], head);
        const real *row = biases.data + target * biases.row_stride;
        int64_t at = 0;
        for (; biases.column_stride == 1 && at + SG_LANES <= sources; at += SG_LANES) {
            sg_vec bias = sg_load(row + at);
            sg_store(scores + at, sg_select(bias == -INFINITY, bias, sg_load(scores + at) + bias));
        }
        for (; at < sources; at++) {
            real bias = row[at * biases.column_stride];
            scores[at] = bias == -INFINITY ? bias : scores[at] + bias;
        }
    }
    real peak = peak_of_row(scores, sources);
    real total = exponentiate_row(scores, scores, sources, peak == -INFINITY ? 0 : peak);
    return total == 0 ? 0 : 1 / total;
}

static real *row_at(const sg_array *stack, int64_t head, int64_t target) {
    head_matrix matrix = matrix_of(stack, head);
    return matrix.data + target * matrix.row_stride;
}

typedef struct {
    const real *vector;
    real *scores, *output;
    real normalizer;
} query;

// Scratch holds the queries, each one's scores, and a widened chunk.
static size_t scratch_bytes(const decoding *d) {
    int64_t chunk_reals = CHUNK * sg_greater(d->sizes.size, d->sizes.value_size);
    return (size_t)d->heads_per_task * sizeof(query) +
           (size_t)(d->heads_per_task * d->sizes.sources + chunk_reals) * sizeof(real);
}

static void attend(const decoding *d, int64_t head, int64_t target, query *queries) {
    const sg_array *operands = d->call->operands;
    attention_sizes n = d->sizes;
    int64_t count = d->heads_per_task, sources = d->call->integers[0] ? sg_lesser(target + 1, n.sources) : n.sources;
    real *scores = (real *)(queries + count), *widened = scores + count * n.sources;
    int64_t apart = sg_divide_up(sources, CHUNK) | 1; // Odd, so that the streams fall into different sets of the cache.
    int64_t chunks = sg_lesser(apart, sources);
    cache keys = cache_of(&operands[KEY], head), values = cache_of(&operands[VALUE], head);
    for (int64_t i = 0; i < count; i++)
        queries[i] = (query){.vector = row_at(&operands[QUERY], head + i, target),
                             .scores = scores + i * n.sources,
                             .output = row_at(&operands[OUTPUT], head + i, target)};
    for (int64_t first = 0; first < chunks; first++) {
        chunk part = read_chunk(keys, first, apart, sources, widened);
        for (query *q = queries; q < queries + count; q++)
            score_chunk(q->scores + first, q->vector, part, n.size);
    }
    for (int64_t i = 0; i < count; i++) {
        queries[i].normalizer = weigh(d->call, queries[i].scores, head + i, target, sources);
        memset(queries[i].output, 0, (size_t)n.value_size * sizeof(real));
    }
    for (int64_t first = 0; first < chunks; first++) {
        chunk part = read_chunk(values, first, apart, sources, widened);
        for (query *q = queries; q < queries + count; q++)
            mix_chunk(q->output, q->scores + first, part, n.value_size);
    }
    for (query *q = queries; q < queries + count; q++)
        for (int64_t at = 0; at < n.value_size; at += SG_LANES)
            store_at(q->output, at, n.value_size, load_at(q->output, at, n.value_size) * q->normalizer);
}

static void decode_task(const void *context, int64_t task, void *scratch) {
    const decoding *d = context;
    for (int64_t target = 0; target < d->sizes.targets; target++)
        attend(d, task * d->heads_per_task, target, scratch);
}

static void run_decode(const sg_call *call) {
    const sg_array *key = &call->operands[KEY], *value = &call->operands[VALUE];
    decoding d = {call, sg_attention_sizes(call), 1};
    // The largest part of a group that leaves a task for each thread.
    bool shares = key->strides[key->rank - 3] == 0 && value->strides[value->rank - 3] == 0;
    for (int64_t part = d.sizes.group; shares && part > 1 && d.heads_per_task == 1; part--)
        if (d.sizes.group % part == 0 && d.sizes.heads / part >= sg_thread_count())
            d.heads_per_task = part;
    sg_parallel(call, d.sizes.heads / d.heads_per_task, key->size + value->size, scratch_bytes(&d), decode_task, &d);
}

static const char *check_decode(sg_call *call) {
    SG_REQUIRE(!call->operands[SEED].data);
    for (const sg_array *each = &call->operands[KEY]; each <= &call->operands[VALUE]; each++)
        SG_REQUIRE(each->dtype == SG_REAL || sg_is_narrow(each->dtype));
    return sg_check_attention(call);
}

const sg_kernel sg_attention_decode_kernel = {
    .name = "attention_decode",
    .signature = "in real[...] inner, in any[...] inner, in any[...] inner, in real[...] optional,"
                 "in i64[...] optional, in u64[2] dense optional, out real[...] inner",
    .integers = 1,
    .reals = 2,
    .check = check_decode,
    .run = run_decode,
};
