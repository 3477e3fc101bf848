// Scaled dot-product attention, fused per head.
//
// Queries are taken a strip at a time. A strip's scores are held transposed, (sources, STRIP), so that a lane is a
// query and the softmax needs no sum across lanes. Memory is therefore linear in the context. Backward works the
// weights out again. Everything is first copied into padded scratch, so the products have no edge cases and no cache
// conflicts.
#include "attention.h"

#include "dropout.h"

enum {
    // The register tile is BAND rows of VECTORS vectors. BAND divides SG_LANES.
    BAND = SG_LANES == 16 ? 8 : 4,
    VECTORS = SG_LANES == 4 && SG_REGISTERS == 32 ? 4 : 2,
    STRIP = VECTORS * SG_LANES,
    SOURCE_CHUNK = 64, // This many values and their weights stay in L1 while a strip's bands pass over them.
};

enum { D_QUERY = OUTPUT + 1, D_KEY, D_VALUE, D_SCORES };

// ---- Fetching the next head ----

// A head is short rows far apart, which no hardware prefetcher follows. So while one head is computed, the next one's
// inputs and outputs are fetched a row at a time. With more rows than this, the wait is slight beside the products.
enum { FETCHED_ROWS = 128, FETCHED_MATRICES = 7 };

typedef struct {
    head_matrix matrices[FETCHED_MATRICES];
    int count;
    int64_t row, rows, width;
} lookahead;

SG_INLINE void fetch_row(lookahead *ahead) {
    if (ahead->row == ahead->rows)
        return;
    for (int i = 0; i < ahead->count; i++) {
        const float *row = ahead->matrices[i].data + ahead->row * ahead->matrices[i].row_stride;
        for (int64_t at = 0; at < ahead->width; at += 16)
            __builtin_prefetch(row + at, 0, 2);
    }
    ahead->row++;
}

// ---- Products within scratch ----

// C (BAND, width) = A (BAND, depth) B (depth, width), or with `accumulate` +=. `width` is whole vectors.
typedef struct {
    float *c;
    const float *a, *b;
    int64_t a_row_stride, a_column_stride;
    int64_t stride; // Of the rows of both B and C.
    int64_t depth, width;
    bool accumulate;
} band_product;

SG_INLINE void multiply_tile(band_product p, int64_t column, int vectors) {
    sg_vec tile[BAND][VECTORS];
    SG_UNROLL
    for (int i = 0; i < BAND; i++) {
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            tile[i][j] = p.accumulate ? sg_load(p.c + i * p.stride + column + j * SG_LANES) : sg_zero();
    }
    const float *a = p.a, *b = p.b + column;
    for (int64_t step = 0; step < p.depth; step++, a += p.a_column_stride, b += p.stride) {
        SG_UNROLL
        for (int i = 0; i < BAND; i++) {
            SG_UNROLL
            for (int j = 0; j < vectors; j++)
                tile[i][j] = sg_fma(sg_splat(a[i * p.a_row_stride]), sg_load(b + j * SG_LANES), tile[i][j]);
        }
    }
    SG_UNROLL
    for (int i = 0; i < BAND; i++) {
        SG_UNROLL
        for (int j = 0; j < vectors; j++)
            sg_store(p.c + i * p.stride + column + j * SG_LANES, tile[i][j]);
    }
}

SG_INLINE void multiply_band(band_product p) {
    int64_t column = 0;
    for (; column + STRIP <= p.width; column += STRIP)
        multiply_tile(p, column, VECTORS);
    for (; VECTORS > 2 && column + 2 * SG_LANES <= p.width; column += 2 * SG_LANES)
        multiply_tile(p, column, 2);
    if (column < p.width)
        multiply_tile(p, column, 1);
}

// Rows of `size` numbers in scratch, each padded with zeros to `width`, which is whole vectors.
typedef struct {
    float *data;
    int64_t size, width;
} panel;

// Queries `first` to `first + count` of one head. None of them sees a source from `visible` on, a multiple of BAND.
typedef struct {
    int64_t head, first, count, visible;
    bool causal;
    lookahead *ahead;
} strip;

// How many sources matter to the strip's queries before `stop`. Scores past these are never computed or read.
SG_INLINE int64_t reach(const strip *s, int64_t stop) {
    return s->causal ? sg_lesser(s->visible, s->first + stop) : s->visible;
}

// The first of the strip's queries that can see `source`.
SG_INLINE int64_t first_viewer(const strip *s, int64_t source) {
    return s->causal ? sg_greater(source - s->first, 0) : 0;
}

// scores (sources, STRIP) = by_source by_query^T. `columns` is scratch for the transposition.
static void score(const strip *s, float *scores, panel by_source, panel by_query, float *columns) {
    int64_t lanes = sg_round_up(s->count, SG_LANES);
    for (int64_t lane = 0; lane < lanes; lane += SG_LANES)
        for (int64_t at = 0; at < by_query.width; at += SG_LANES) {
            sg_vec block[SG_LANES];
            sg_load_transposed(block, by_query.data + lane * by_query.width + at, by_query.width);
            SG_UNROLL
            for (int i = 0; i < SG_LANES; i++)
                sg_store(columns + (at + i) * STRIP + lane, block[i]);
        }
    for (int64_t source = 0; source < s->visible; source += BAND) {
        int64_t lane = first_viewer(s, source) & -SG_LANES;
        fetch_row(s->ahead);
        multiply_band((band_product){scores + source * STRIP + lane, by_source.data + source * by_source.width,
                                     columns + lane, by_source.width, 1, STRIP, by_source.size, lanes - lane, false});
    }
}

// by_query = weights^T by_source.
static void sum_over_sources(const strip *s, panel by_query, const float *weights, panel by_source) {
    int64_t width = by_source.width;
    for (int64_t source = 0; source == 0 || source < s->visible; source += SOURCE_CHUNK)
        for (int64_t query = 0; query < s->count; query += BAND) {
            int64_t depth = sg_lesser(reach(s, query + BAND) - source, SOURCE_CHUNK);
            fetch_row(s->ahead);
            multiply_band((band_product){by_query.data + query * width, weights + source * STRIP + query,
                                         by_source.data + source * width, 1, STRIP, width, depth, width, source > 0});
        }
}

// by_source += weights by_query.
static void sum_over_queries(const strip *s, panel by_source, const float *weights, panel by_query) {
    int64_t width = by_query.width;
    for (int64_t source = 0; source < s->visible; source += BAND) {
        int64_t query = first_viewer(s, source);
        fetch_row(s->ahead);
        multiply_band((band_product){by_source.data + source * width, weights + source * STRIP + query,
                                     by_query.data + query * width, STRIP, 1, width, s->count - query, width, true});
    }
}

// ---- In and out of scratch ----

// Copies rows `first` to `first + count`, times `factor`, and appends rows of zeros up to a multiple of `multiple`.
static void load_panel(panel to, head_matrix from, int64_t first, int64_t count, int multiple, float factor) {
    for (int64_t row = 0; row < count; row++) {
        const float *source = from.data + (first + row) * from.row_stride;
        for (int64_t at = 0; at < to.size; at += SG_LANES)
            sg_store(to.data + row * to.width + at, load_at(source, at, to.size) * factor);
    }
    for (int64_t at = count * to.width; at < ((count + multiple - 1) & -multiple) * to.width; at += SG_LANES)
        sg_store(to.data + at, sg_zero());
}

// Row i is multiplied by factors[i * factor_stride].
static void store_panel(head_matrix to, int64_t first, int64_t count, panel from, const float *factors,
                        int factor_stride) {
    for (int64_t row = 0; row < count; row++) {
        float *destination = to.data + (first + row) * to.row_stride, factor = factors[row * factor_stride];
        for (int64_t at = 0; at < from.size; at += SG_LANES)
            store_at(destination, at, from.size, sg_load(from.data + row * from.width + at) * factor);
    }
}

typedef struct {
    const sg_call *call;
    attention_sizes sizes;
    dropout_mask dropout;
    float scale;
    bool drops, backward;
    int64_t parts; // Forward deals each head's strips out to this many tasks.
} problem;

typedef struct {
    panel keys, values, queries, outputs; // The keys are scaled. In backward, `outputs` is their gradient.
    panel d_keys, d_values, d_queries;
    float *columns, *weights, *d_weights, *kept;
    size_t bytes;
} workspace;

static float *take(workspace *w, char *scratch, int64_t floats) {
    float *taken = scratch ? (float *)(scratch + w->bytes) : NULL;
    w->bytes += (size_t)sg_round_up(floats * (int64_t)sizeof(float), 64);
    return taken;
}

static panel take_panel(workspace *w, char *scratch, int64_t rows, int64_t size) {
    int64_t width = sg_round_up(size, SG_LANES);
    return (panel){take(w, scratch, rows * width), size, width};
}

// Without `scratch`, this only counts the bytes.
static workspace lay_out(const problem *p, char *scratch) {
    int64_t sources = sg_round_up(p->sizes.sources, BAND), size = p->sizes.size, value_size = p->sizes.value_size;
    workspace w = {0};
    w.keys = take_panel(&w, scratch, sources, size);
    w.values = take_panel(&w, scratch, sources, value_size);
    w.queries = take_panel(&w, scratch, STRIP, size);
    w.outputs = take_panel(&w, scratch, STRIP, value_size);
    w.columns = take(&w, scratch, sg_greater(w.keys.width, w.values.width) * STRIP);
    w.weights = take(&w, scratch, sources * STRIP);
    if (p->backward) {
        w.d_keys = take_panel(&w, scratch, sources, size);
        w.d_values = take_panel(&w, scratch, sources, value_size);
        w.d_queries = take_panel(&w, scratch, STRIP, size);
        w.d_weights = take(&w, scratch, sources * STRIP);
        w.kept = take(&w, scratch, p->drops ? sources * STRIP : 0);
    }
    return w;
}

static lookahead look_ahead(const problem *p, int64_t head) {
    static const int operands[FETCHED_MATRICES] = {QUERY, KEY, VALUE, OUTPUT, D_QUERY, D_KEY, D_VALUE};
    attention_sizes n = p->sizes;
    lookahead ahead = {.width = sg_lesser(n.size, n.value_size)};
    if (head < n.heads)
        ahead.count = p->backward ? 7 : 4, ahead.rows = sg_lesser(sg_lesser(n.targets, n.sources), FETCHED_ROWS);
    for (int i = 0; i < ahead.count; i++)
        ahead.matrices[i] = matrix_of(&p->call->operands[operands[i]], head);
    return ahead;
}

static void load_sources(const problem *p, const workspace *w, int64_t head) {
    load_panel(w->keys, matrix_of(&p->call->operands[KEY], head), 0, p->sizes.sources, BAND, p->scale);
    load_panel(w->values, matrix_of(&p->call->operands[VALUE], head), 0, p->sizes.sources, BAND, 1);
}

// ---- From scores to weights ----

// The bias between one source and the strip's queries from `lane` on.
SG_INLINE sg_vec bias_at(head_matrix bias, const strip *s, int64_t source, int64_t lane) {
    const float *column = bias.data + source * bias.column_stride;
    return bias.row_stride ? sg_load_padded(column + s->first + lane, s->count - lane, -INFINITY) : sg_splat(*column);
}

static bool is_hidden(head_matrix bias, const strip *s, int64_t source) {
    sg_ivec seen = {0};
    for (int64_t lane = 0; lane < s->count; lane += SG_LANES)
        seen |= bias_at(bias, s, source, lane) != -INFINITY;
    return !sg_any(seen);
}

static strip new_strip(const problem *p, int64_t head, int64_t first, lookahead *ahead) {
    strip s = {head, first, sg_lesser(STRIP, p->sizes.targets - first), p->sizes.sources, p->call->integers[0], ahead};
    s.visible = reach(&s, s.count);
    // A causal or padding mask that comes as a bias saves the same work.
    if (p->call->operands[BIAS].data)
        for (head_matrix bias = matrix_of(&p->call->operands[BIAS], head); s.visible > 0; s.visible--)
            if (!is_hidden(bias, &s, s.visible - 1))
                break;
    s.visible = sg_round_up(s.visible, BAND);
    return s;
}

// `scores` points at the vector of queries from `lane` on, as in the functions that follow.
static void apply_masks(const problem *p, const strip *s, float *scores, int64_t lane) {
    int64_t stop = reach(s, lane + SG_LANES), real = sg_lesser(stop, p->sizes.sources);
    sg_vec hidden = sg_splat(-INFINITY);
    if (p->call->operands[BIAS].data) {
        head_matrix matrix = matrix_of(&p->call->operands[BIAS], s->head);
        for (int64_t source = 0; source < real; source++) {
            sg_vec bias = bias_at(matrix, s, source, lane), sum = sg_load(scores + source * STRIP) + bias;
            sg_store(scores + source * STRIP, sg_select(bias == hidden, hidden, sum));
        }
    }
    for (int64_t diagonal = s->first + lane, source = diagonal + 1; s->causal && source < real; source++)
        sg_store(scores + source * STRIP,
                 sg_select(sg_iota() < (int32_t)(source - diagonal), hidden, sg_load(scores + source * STRIP)));
    for (int64_t source = real; source < stop; source++)
        sg_store(scores + source * STRIP, hidden);
}

// Turns scores into exp(score - peak). Returns 1 over their sum, or 0 for a query that sees nothing.
static sg_vec exponentiate(float *scores, int64_t sources, lookahead *ahead) {
    sg_vec peaks[4] = {sg_splat(-INFINITY), sg_splat(-INFINITY), sg_splat(-INFINITY), sg_splat(-INFINITY)};
    for (int64_t source = 0; source < sources; source += 4) {
        SG_UNROLL
        for (int i = 0; i < 4; i++)
            peaks[i] = sg_max(sg_load(scores + (source + i) * STRIP), peaks[i]);
    }
    sg_vec peak = sg_max(sg_max(peaks[0], peaks[1]), sg_max(peaks[2], peaks[3])), total = sg_zero();
    peak = sg_keep(peak != -INFINITY, peak);
    for (int64_t source = 0; source < sources; source += 4) {
        sg_vec powers[4];
        fetch_row(ahead);
        SG_UNROLL
        for (int i = 0; i < 4; i++) {
            powers[i] = sg_exp_nonpositive(sg_load(scores + (source + i) * STRIP) - peak);
            sg_store(scores + (source + i) * STRIP, powers[i]);
        }
        total += (powers[0] + powers[1]) + (powers[2] + powers[3]);
    }
    return sg_keep(total != 0.0f, 1.0f / total);
}

// Multiplies `weights` by dropout's factors, and stores those in `kept` unless that is NULL.
static void drop(const problem *p, const strip *s, float *weights, float *kept, int64_t lane) {
    uint32_t query = (uint32_t)(s->head * p->sizes.targets + s->first + lane);
    sg_uvec positions = ((sg_uvec)sg_iota() + query) * (uint32_t)p->sizes.sources;
    for (int64_t source = 0, stop = reach(s, lane + SG_LANES); source < stop; source++) {
        sg_vec factors = dropout_factors(p->dropout, positions + (uint32_t)source);
        sg_store(weights + source * STRIP, sg_load(weights + source * STRIP) * factors);
        if (kept)
            sg_store(kept + source * STRIP, factors);
    }
}

// Fills w->weights, which each query's `normalizers` would scale to a sum of 1.
static void weigh(const problem *p, const workspace *w, const strip *s, float normalizers[STRIP]) {
    load_panel(w->queries, matrix_of(&p->call->operands[QUERY], s->head), s->first, s->count, SG_LANES, 1);
    score(s, w->weights, w->keys, w->queries, w->columns);
    for (int64_t lane = 0; lane < s->count; lane += SG_LANES) {
        apply_masks(p, s, w->weights + lane, lane);
        sg_store(normalizers + lane, exponentiate(w->weights + lane, reach(s, lane + SG_LANES), s->ahead));
    }
}

// ---- Forward ----

static void forward_task(const void *context, int64_t task, void *scratch) {
    const problem *p = context;
    workspace w = lay_out(p, scratch);
    int64_t head = task / p->parts;
    head_matrix output = matrix_of(&p->call->operands[OUTPUT], head);
    lookahead ahead = look_ahead(p, head + 1);
    load_sources(p, &w, head);
    // Later causal strips cost more, so the parts take turns.
    for (int64_t first = task % p->parts * STRIP; first < p->sizes.targets; first += p->parts * STRIP) {
        strip s = new_strip(p, head, first, &ahead);
        float normalizers[STRIP];
        weigh(p, &w, &s, normalizers);
        for (int64_t lane = 0; p->drops && lane < s.count; lane += SG_LANES)
            drop(p, &s, w.weights + lane, NULL, lane);
        sum_over_sources(&s, w.outputs, w.weights, w.values);
        store_panel(output, first, s.count, w.outputs, normalizers, 1);
    }
}

attention_sizes sg_attention_sizes(const sg_call *call) {
    const sg_array *query = &call->operands[QUERY], *value = &call->operands[VALUE];
    int axes = query->rank - 2;
    attention_sizes sizes = {
        .heads = 1,
        .group = query->shape[axes - 1],
        .targets = query->shape[axes],
        .sources = value->shape[axes],
        .size = query->shape[axes + 1],
        .value_size = value->shape[axes + 1],
    };
    for (int axis = 0; axis < axes; axis++)
        sizes.heads *= query->shape[axis];
    return sizes;
}

static problem read_problem(const sg_call *call, bool backward) {
    const uint64_t *seed = call->operands[SEED].data;
    problem p = {call, sg_attention_sizes(call), .scale = (float)call->reals[0], .drops = seed, .backward = backward};
    if (seed)
        p.dropout = new_dropout_mask(seed, call->reals[1]);
    return p;
}

static int64_t work_of(attention_sizes n) {
    double pairs = (double)n.heads * (double)n.targets * (double)n.sources;
    return (int64_t)fmin(pairs * ((double)(n.size + n.value_size) / 16 + EXP_WORK), SG_PARALLEL_WORK);
}

static void run_forward(const sg_call *call) {
    problem p = read_problem(call, false);
    int64_t threads = sg_thread_count(), wanted = threads > 1 ? 4 * threads : 1;
    p.parts = sg_lesser(sg_divide_up(wanted, sg_greater(p.sizes.heads, 1)), sg_divide_up(p.sizes.targets, STRIP));
    sg_parallel(call, p.sizes.heads * p.parts, work_of(p.sizes), lay_out(&p, NULL).bytes, forward_task, &p);
}

// Whether `stack` has the query's leading axes, and then these two.
static bool is_stack(const sg_call *call, const sg_array *stack, int64_t rows, int64_t columns) {
    const sg_array *query = &call->operands[QUERY];
    int axes = query->rank - 2;
    return stack->rank == query->rank && memcmp(stack->shape, query->shape, (size_t)axes * sizeof(int64_t)) == 0 &&
           stack->shape[axes] == rows && stack->shape[axes + 1] == columns;
}

const char *sg_check_attention(sg_call *call) {
    const sg_array *operands = call->operands;
    SG_REQUIRE(operands[QUERY].rank >= 3 && operands[VALUE].rank == operands[QUERY].rank);
    attention_sizes n = sg_attention_sizes(call);
    SG_REQUIRE(is_stack(call, &operands[KEY], n.sources, n.size));
    SG_REQUIRE(is_stack(call, &operands[VALUE], n.sources, n.value_size));
    SG_REQUIRE(is_stack(call, &operands[OUTPUT], n.targets, n.value_size));
    SG_REQUIRE(!operands[BIAS].data || is_stack(call, &operands[BIAS], n.targets, n.sources));
    SG_REQUIRE(is_probability(call->reals[1]));
    return NULL;
}

static const char *check_strips(sg_call *call) {
    const char *problem = sg_check_attention(call);
    const sg_array *bias = &call->operands[BIAS];
    if (!problem && bias->data)
        SG_REQUIRE(bias->strides[bias->rank - 2] == 0 || bias->strides[bias->rank - 2] == 1);
    return problem;
}

const sg_kernel sg_attention_kernel = {
    .name = "attention",
    .signature = ATTENTION_INPUTS "out f32[...] inner",
    .integers = 1,
    .reals = 2,
    .check = check_strips,
    .run = run_forward,
};

// ---- Backward ----

// Turns `d_weights` into the gradient of the scores, and `weights` into what multiplied the values.
static void differentiate_softmax(float *weights, float *d_weights, const float *kept, int64_t sources,
                                  sg_vec normalizer) {
    sg_vec sums[4] = {0};
    for (int64_t at = 0; at < sources * STRIP; at += 4 * STRIP) {
        SG_UNROLL
        for (int i = 0; i < 4; i++)
            sums[i] = sg_fma(sg_load(weights + at + i * STRIP), sg_load(d_weights + at + i * STRIP), sums[i]);
    }
    sg_vec expected = ((sums[0] + sums[1]) + (sums[2] + sums[3])) * normalizer;
    for (int64_t at = 0; at < sources * STRIP; at += STRIP) {
        sg_vec weight = sg_load(weights + at) * normalizer;
        sg_store(d_weights + at, weight * (sg_load(d_weights + at) - expected));
        sg_store(weights + at, kept ? weight * sg_load(kept + at) : weight);
    }
}

static void store_score_gradients(const problem *p, const strip *s, const float *d_scores, int64_t lane) {
    head_matrix to = matrix_of(&p->call->operands[D_SCORES], s->head);
    float *rows = to.data + (s->first + lane) * to.row_stride;
    int64_t sources = p->sizes.sources, seen = sg_lesser(reach(s, lane + SG_LANES), sources);
    int64_t count = sg_lesser(s->count - lane, SG_LANES);
    sg_transpose(rows, to.row_stride, d_scores, STRIP, seen, count);
    for (int64_t row = 0; row < count; row++)
        memset(rows + row * to.row_stride + seen, 0, (size_t)(sources - seen) * sizeof(float));
}

static void differentiate_strip(const problem *p, const workspace *w, const strip *s) {
    const sg_array *operands = p->call->operands;
    float normalizers[STRIP];
    weigh(p, w, s, normalizers);
    load_panel(w->outputs, matrix_of(&operands[OUTPUT], s->head), s->first, s->count, SG_LANES, 1);
    score(s, w->d_weights, w->values, w->outputs, w->columns);
    for (int64_t lane = 0; lane < s->count; lane += SG_LANES) {
        float *kept = p->drops ? w->kept + lane : NULL;
        if (kept)
            drop(p, s, w->d_weights + lane, kept, lane);
        differentiate_softmax(w->weights + lane, w->d_weights + lane, kept, reach(s, lane + SG_LANES),
                              sg_load(normalizers + lane));
        if (operands[D_SCORES].data)
            store_score_gradients(p, s, w->d_weights + lane, lane);
    }
    sum_over_queries(s, w->d_values, w->weights, w->outputs);
    sum_over_queries(s, w->d_keys, w->d_weights, w->queries);
    sum_over_sources(s, w->d_queries, w->d_weights, w->keys);
    store_panel(matrix_of(&operands[D_QUERY], s->head), s->first, s->count, w->d_queries, &(float){1}, 0);
}

// One task sums a key head's gradient over all of its queries, so the order is fixed.
static void backward_task(const void *context, int64_t key_head, void *scratch) {
    const problem *p = context;
    workspace w = lay_out(p, scratch);
    int64_t first_head = key_head * p->sizes.group, sources = p->sizes.sources;
    lookahead ahead = look_ahead(p, first_head + p->sizes.group);
    load_sources(p, &w, first_head);
    memset(w.d_keys.data, 0, (size_t)(sg_round_up(sources, BAND) * w.d_keys.width) * sizeof(float));
    memset(w.d_values.data, 0, (size_t)(sg_round_up(sources, BAND) * w.d_values.width) * sizeof(float));
    for (int64_t head = first_head; head < first_head + p->sizes.group; head++)
        for (int64_t first = 0; first < p->sizes.targets; first += STRIP) {
            strip s = new_strip(p, head, first, &ahead);
            differentiate_strip(p, &w, &s);
        }
    store_panel(matrix_of(&p->call->operands[D_KEY], first_head), 0, sources, w.d_keys, &p->scale, 0);
    store_panel(matrix_of(&p->call->operands[D_VALUE], first_head), 0, sources, w.d_values, &(float){1}, 0);
}

static void run_backward(const sg_call *call) {
    problem p = read_problem(call, true);
    int64_t key_heads = p.sizes.heads / sg_greater(p.sizes.group, 1);
    sg_parallel(call, key_heads, 2 * work_of(p.sizes), lay_out(&p, NULL).bytes, backward_task, &p);
}

static const char *check_backward(sg_call *call) {
    const sg_array *operands = call->operands;
    const char *problem = check_strips(call);
    if (problem)
        return problem;
    attention_sizes n = sg_attention_sizes(call);
    for (int input = QUERY; input <= VALUE; input++)
        SG_REQUIRE(sg_same_shape(&operands[D_QUERY + input], &operands[input]));
    SG_REQUIRE(!operands[D_SCORES].data || is_stack(call, &operands[D_SCORES], n.targets, n.sources));
    return NULL;
}

const sg_kernel sg_attention_gradient_kernel = {
    .name = "attention_gradient",
    .signature = ATTENTION_INPUTS "in f32[...] inner, out f32[...] inner, out f32[...] inner, out f32[...] inner,"
                                  "out f32[...] inner optional",
    .integers = 1,
    .reals = 2,
    .check = check_backward,
    .run = run_backward,
};

// ---- A boolean mask as a bias ----

static void bias_task(const void *context, int64_t task, void *scratch) {
    (void)scratch;
    const sg_call *call = context;
    float *bias = call->operands[0].data;
    const uint8_t *allowed = call->operands[1].data;
    static const float choices[2] = {-INFINITY, 0};
    int64_t stop = sg_lesser((task + 1) * TASK_ELEMENTS, call->operands[0].size);
    for (int64_t at = task * TASK_ELEMENTS; at < stop; at++)
        bias[at] = choices[allowed[at] != 0];
}

static void run_bias(const sg_call *call) {
    int64_t size = call->operands[0].size;
    sg_parallel(call, sg_divide_up(size, TASK_ELEMENTS), size, 0, bias_task, call);
}

const sg_kernel sg_attention_bias_kernel = {
    .name = "attention_bias",
    .signature = "out f32[size] dense, in bool[size] dense",
    .run = run_bias,
};
