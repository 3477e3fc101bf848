#include "attention_weights.h"

static real *take(workspace *w, char *scratch, int64_t floats) {
    real *taken = scratch ? (real *)(scratch + w->bytes) : NULL;
    w->bytes += (size_t)sg_round_up(floats * (int64_t)sizeof(real), 64);
    return taken;
}

static panel take_panel(workspace *w, char *scratch, int64_t rows, int64_t size) {
    int64_t width = sg_round_up(size, SG_LANES);
    return (panel){take(w, scratch, rows * width), size, width};
}

workspace sg_lay_out_attention(const problem *p, char *scratch) {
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

lookahead sg_look_ahead_to_head(const problem *p, int64_t head) {
    static const int operands[FETCHED_MATRICES] = {QUERY, KEY, VALUE, OUTPUT, D_QUERY, D_KEY, D_VALUE};
    attention_sizes n = p->sizes;
    lookahead ahead = {.width = sg_lesser(n.size, n.value_size)};
    if (head < n.heads)
        ahead.count = p->backward ? 7 : 4, ahead.rows = sg_lesser(sg_lesser(n.targets, n.sources), FETCHED_ROWS);
    for (int i = 0; i < ahead.count; i++)
        ahead.matrices[i] = matrix_of(&p->call->operands[operands[i]], head);
    return ahead;
}

void sg_load_sources(const problem *p, const workspace *w, int64_t head) {
    sg_load_rows(w->keys, matrix_of(&p->call->operands[KEY], head), 0, p->sizes.sources, BAND, p->scale);
    sg_load_rows(w->values, matrix_of(&p->call->operands[VALUE], head), 0, p->sizes.sources, BAND, 1);
}

// ---- From scores to weights ----

// The bias between one source and the strip's queries from `lane` on.
SG_INLINE sg_vec bias_at(head_matrix bias, const strip *s, int64_t source, int64_t lane) {
    const real *column = bias.data + source * bias.column_stride;
    return bias.row_stride ? sg_load_padded(column + s->first + lane, s->count - lane, -INFINITY) : sg_splat(*column);
}

strip sg_new_strip(const problem *p, int64_t head, int64_t first, lookahead *ahead) {
    int64_t sources = p->sizes.sources, count = sg_lesser(STRIP, p->sizes.targets - first);
    strip s = {head, first, count, .visible = sources, .clear = sources, p->call->integers[0], ahead};
    s.visible = reach(&s, count);
    if (p->call->operands[BIAS].data) {
        const sg_array *stack = &p->call->operands[SPANS];
        const int64_t *spans = (const int64_t *)stack->data + sg_offset(stack, stack->rank - 2, head);
        int64_t stride = stack->strides[stack->rank - 2], visible = 0;
        for (int64_t row = first; row < first + count; row++) {
            s.clear = sg_lesser(s.clear, sg_greater(spans[row * stride], 0));
            visible = sg_greater(visible, spans[row * stride + 1]);
        }
        s.visible = sg_lesser(s.visible, visible);
    }
    s.visible = sg_round_up(s.visible, BAND);
    return s;
}

// `scores` points at the vector of queries from `lane` on, as in the functions that follow.
static void apply_masks(const problem *p, const strip *s, real *scores, int64_t lane) {
    int64_t stop = reach(s, lane + SG_LANES), present = sg_lesser(stop, p->sizes.sources);
    sg_vec hidden = sg_splat(-INFINITY);
    if (p->call->operands[BIAS].data) {
        head_matrix matrix = matrix_of(&p->call->operands[BIAS], s->head);
        sg_vec fill = sg_splat(p->fill);
        for (int64_t source = s->clear; source < present; source++) {
            sg_vec bias = bias_at(matrix, s, source, lane), sum = sg_load(scores + source * STRIP) + bias;
            sg_store(scores + source * STRIP, sg_select(bias == hidden, fill, sum));
        }
    }
    for (int64_t diagonal = s->first + lane, source = diagonal + 1; s->causal && source < present; source++)
        sg_store(scores + source * STRIP,
                 sg_select(sg_iota() < (int32_t)(source - diagonal), hidden, sg_load(scores + source * STRIP)));
    for (int64_t source = present; source < stop; source++)
        sg_store(scores + source * STRIP, hidden);
}

void sg_clear_hidden(const problem *p, const strip *s, real *scores, int64_t lane) {
    int64_t stop = reach(s, lane + SG_LANES), present = sg_lesser(stop, p->sizes.sources);
    for (int64_t source = present; source < stop; source++) // In a row that sees nothing, even padding is NaN.
        sg_store(scores + source * STRIP, sg_zero());
    for (int64_t source = s->clear; source < present; source++) {
        sg_ivec shown = bias_at(matrix_of(&p->call->operands[BIAS], s->head), s, source, lane) != -INFINITY;
        sg_store(scores + source * STRIP, sg_keep(shown, sg_load(scores + source * STRIP)));
    }
}

static sg_vec find_peak(const real *scores, int64_t sources) {
    sg_vec peaks[4] = {sg_splat(-INFINITY), sg_splat(-INFINITY), sg_splat(-INFINITY), sg_splat(-INFINITY)};
    for (int64_t source = 0; source < sources; source += UNROLLED) {
        SG_UNROLL
        for (int i = 0; i < UNROLLED; i++)
            peaks[i] = sg_max(sg_load(scores + (source + i) * STRIP), peaks[i]);
    }
    return sg_max(sg_max(peaks[0], peaks[1]), sg_max(peaks[2], peaks[3]));
}

// Turns scores into exp(score - peak). Returns 1 over their sum, or 0 if that is 0.
static sg_vec exponentiate(real *scores, int64_t sources, sg_vec peak, lookahead *ahead) {
    sg_vec total = sg_zero();
    for (int64_t source = 0; source < sources; source += UNROLLED) {
        sg_vec powers[4] = {0};
        fetch_row(ahead);
        SG_UNROLL
        for (int i = 0; i < UNROLLED; i++) {
            powers[i] = sg_exp_nonpositive(sg_load(scores + (source + i) * STRIP) - peak);
            sg_store(scores + (source + i) * STRIP, powers[i]);
        }
        total += (powers[0] + powers[1]) + (powers[2] + powers[3]);
    }
    return sg_keep(total != 0.0f, 1.0f / total);
}

void sg_drop_weights(const problem *p, const strip *s, real *weights, real *kept, int64_t lane) {
    uint32_t query = (uint32_t)(s->head * p->sizes.targets + s->first + lane);
    sg_uvec positions = ((sg_uvec)sg_iota() + query) * (uint32_t)p->sizes.sources;
    for (int64_t source = 0, stop = reach(s, lane + SG_LANES); source < stop; source++) {
        sg_vec factors = dropout_factors(p->dropout, positions + (uint32_t)source);
        sg_store(weights + source * STRIP, sg_load(weights + source * STRIP) * factors);
        if (kept)
            sg_store(kept + source * STRIP, factors);
    }
}

// Whether the hidden sources that were skipped would get a weight after all, as they do where a query sees no other.
static bool misses_hidden(const problem *p, const strip *s, sg_vec peak, int64_t lane) {
    sg_ivec vanishes = p->fill - peak < SG_PICK(-104, -746), is_query = sg_iota() < (sg_int)(s->count - lane);
    return p->masking != BLIND_IS_ZERO && s->visible < p->sizes.sources && sg_any(is_query & ~vanishes);
}

void sg_weigh_strip(const problem *p, const workspace *w, strip *s, real normalizers[STRIP]) {
    sg_load_rows(w->queries, matrix_of(&p->call->operands[QUERY], s->head), s->first, s->count, SG_LANES, 1);
    sg_score_strip(s, w->weights, w->keys, w->queries, w->columns);
    for (int64_t lane = 0; lane < s->count; lane += SG_LANES) {
        int64_t sources = reach(s, lane + SG_LANES);
        apply_masks(p, s, w->weights + lane, lane);
        sg_vec peak = find_peak(w->weights + lane, sources);
        if (misses_hidden(p, s, peak, lane)) {
            s->visible = sg_round_up(p->sizes.sources, BAND);
            sg_weigh_strip(p, w, s, normalizers);
            return;
        }
        if (p->masking == BLIND_IS_ZERO)
            peak = sg_keep(peak != -INFINITY, peak);
        sg_store(normalizers + lane, exponentiate(w->weights + lane, sources, peak, s->ahead));
    }
}

problem sg_read_attention(const sg_call *call, bool backward) {
    const uint64_t *seed = call->operands[SEED].data;
    problem p = {call, sg_attention_sizes(call), .scale = (real)call->reals[0], .drops = seed, .backward = backward};
    p.masking = (masking)call->integers[1], p.fill = (real)call->reals[2];
    if (seed)
        p.dropout = new_dropout_mask(seed, call->reals[1]);
    return p;
}
