// The products of attention, a strip of queries at a time.
//
// A strip's scores are held transposed, (sources, STRIP), so that a lane is a query and the softmax needs no sum across
// lanes. Memory is therefore linear in the context. Everything is first copied into padded scratch, so the products
// have no edge cases and no cache conflicts.
#pragma once

#include "attention.h"

enum {
    // The register tile is BAND rows of VECTORS vectors. BAND divides SG_LANES.
    BAND = SG_VECTOR_BYTES == 64 ? 8
    : SG_LANES == 2              ? 2
                                 : 4,
    VECTORS = SG_VECTOR_BYTES == 16 && (SG_REGISTERS == 32 || BAND == 2) ? 4 : 2,
    STRIP = VECTORS * SG_LANES,
    UNROLLED = BAND < 4 ? BAND : 4, // Sources in each turn of a softmax's loops.
    SOURCE_CHUNK = 64, // This many values and their weights stay in L1 while a strip's bands pass over them.
};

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
        const real *row = ahead->matrices[i].data + ahead->row * ahead->matrices[i].row_stride;
        for (int64_t at = 0; at < ahead->width; at += SG_FLOATS_PER_LINE)
            __builtin_prefetch(row + at, 0, 2);
    }
    ahead->row++;
}

// Rows of `size` numbers in scratch, each padded with zeros to `width`, which is whole vectors.
typedef struct {
    real *data;
    int64_t size, width;
} panel;

// Queries `first` to `first + count` of one head. None of them sees a source from `visible` on, a multiple of BAND.
typedef struct {
    int64_t head, first, count, visible;
    int64_t clear; // The bias is 0 for the sources before this.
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
void sg_score_strip(const strip *s, real *scores, panel by_source, panel by_query, real *columns);

// by_query = weights^T by_source.
void sg_sum_over_sources(const strip *s, panel by_query, const real *weights, panel by_source);

// by_source += weights by_query.
void sg_sum_over_queries(const strip *s, panel by_source, const real *weights, panel by_query);

// Copies rows `first` to `first + count`, times `factor`, and appends rows of zeros up to a multiple of `multiple`.
void sg_load_rows(panel to, head_matrix from, int64_t first, int64_t count, int multiple, real factor);

// Row i is multiplied by factors[i * factor_stride].
void sg_store_rows(head_matrix to, int64_t first, int64_t count, panel from, const real *factors, int factor_stride);
