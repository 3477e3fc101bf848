// A few rows times int8 weights. Converting each weight to a float would take longer than fetching it, so the rows
// are rounded to 16-bit integers instead, with a scale for each run. A run is summed exactly, and the runs in float32.
#if defined(SG_AVX512)
#include <immintrin.h> // intrinsics.h leaves out the instructions on words.
#endif

#include "narrow_matmul.h"

enum {
    WORDS = 2 * SG_LANES,
    RUN = 256, // A lane of 32 bits holds the sum of 512 products.
    ROWS = 2,
    LARGEST_WORD = 32767,
};

typedef int16_t words __attribute__((vector_size(2 * WORDS), may_alias));
typedef int8_t bytes __attribute__((vector_size(WORDS), aligned(1), may_alias));
typedef int16_t half_words __attribute__((vector_size(WORDS), may_alias));

// A row of A, padded with zeros to whole runs.
typedef struct {
    _Alignas(SG_CACHE_LINE) int16_t values[RUN];
    float scale;
} rounded_run;

int64_t sg_integer_dots_bytes(int64_t m, int64_t k) { return m * sg_divide_up(k, RUN) * (int64_t)sizeof(rounded_run); }

SG_INLINE words load_weights(const int8_t *from, int64_t count) {
    bytes x = {0};
    if (count >= WORDS)
        x = *(const bytes *)from;
    else
        memcpy(&x, from, (size_t)count);
#if defined(SG_AVX512)
    return (words)_mm512_cvtepi8_epi16((__m256i)x);
#elif defined(SG_AVX2)
    return (words)_mm256_cvtepi8_epi16((__m128i)x);
#elif defined(SG_NEON)
    return (words)vmovl_s8((int8x8_t)x);
#else
    return __builtin_convertvector(x, words);
#endif
}

// Adds two of the products to each lane.
SG_INLINE sg_ivec add_products(sg_ivec sums, words a, words b) {
#if defined(SG_AVX512)
    return sums + (sg_ivec)_mm512_madd_epi16((__m512i)a, (__m512i)b);
#elif defined(SG_AVX2)
    return sums + (sg_ivec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
#elif defined(SG_NEON)
    return vmlal_high_s16(vmlal_s16(sums, vget_low_s16(a), vget_low_s16(b)), a, b);
#elif defined(__SSE2__)
    return sums + (sg_ivec)_mm_madd_epi16((__m128i)a, (__m128i)b);
#else
    for (int i = 0; i < WORDS; i++)
        sums[i / 2] += a[i] * b[i];
    return sums;
#endif
}

static bool round_run(rounded_run *run, const float *x, int64_t count) {
    sg_ivec largest = {0}; // The bits of magnitudes are in their order, with NaN last.
    for (int64_t i = 0; i < count; i += SG_LANES) {
        sg_ivec bits = (sg_ivec)sg_abs(sg_load_partial(x + i, count - i));
        largest = (sg_ivec)sg_select(bits > largest, (sg_vec)bits, (sg_vec)largest);
    }
    float peak = sg_max_lanes((sg_vec)largest);
    // Beyond these bounds the scale or its inverse would leave the range of float32.
    if (peak != 0 && !(peak > 0x1p-100f && peak < INFINITY))
        return false;
    float factor = peak == 0 ? 0 : LARGEST_WORD / peak;
    run->scale = peak / LARGEST_WORD;
    for (int64_t i = 0; i < sg_round_up(count, WORDS); i += SG_LANES) {
        sg_vec part = i < count ? sg_load_partial(x + i, count - i) : sg_zero();
        // Adding this leaves the nearest integer in the low bits.
        *(half_words *)(run->values + i) = __builtin_convertvector((sg_ivec)(part * factor + 0x1.8p23f), half_words);
    }
    return true;
}

typedef struct {
    const rounded_run *rows[ROWS];
    const int8_t *columns[SG_STREAMS];
} operands;

SG_INLINE void add_step(sg_ivec sums[ROWS][SG_STREAMS], const operands *at, int rows, int64_t run, int64_t p,
                        int64_t count) {
    SG_UNROLL
    for (int j = 0; j < SG_STREAMS; j++) {
        words right = load_weights(at->columns[j] + run * RUN + p, count);
        SG_UNROLL
        for (int i = 0; i < rows; i++)
            sums[i][j] = add_products(sums[i][j], *(const words *)(at->rows[i][run].values + p), right);
    }
}

SG_INLINE void dots(float result[ROWS][SG_STREAMS], const operands *at, int rows, int64_t depth) {
    sg_vec totals[ROWS][SG_STREAMS] = {0};
    for (int64_t run = 0; run * RUN < depth; run++) {
        sg_ivec sums[ROWS][SG_STREAMS] = {0};
        int64_t length = sg_lesser(RUN, depth - run * RUN), p = 0;
        for (; p + SG_CACHE_LINE <= length; p += SG_CACHE_LINE) {
            SG_UNROLL
            for (int j = 0; j < SG_STREAMS; j++)
                __builtin_prefetch(at->columns[j] + run * RUN + p + SG_STREAM_AHEAD);
            SG_UNROLL
            for (int step = 0; step < SG_CACHE_LINE; step += WORDS)
                add_step(sums, at, rows, run, p + step, WORDS);
        }
        for (; p < length; p += WORDS)
            add_step(sums, at, rows, run, p, length - p);
        SG_UNROLL
        for (int each = 0; each < rows * SG_STREAMS; each++) {
            int i = each / SG_STREAMS, j = each % SG_STREAMS;
            totals[i][j] = sg_fma(sg_to_float(sums[i][j]), sg_splat(at->rows[i][run].scale), totals[i][j]);
        }
    }
    SG_UNROLL
    for (int each = 0; each < rows * SG_STREAMS; each++)
        result[each / SG_STREAMS][each % SG_STREAMS] = sg_sum_lanes(totals[each / SG_STREAMS][each % SG_STREAMS]);
}

bool sg_multiply_by_integer_dots(const sg_product *product, sg_narrow_weights weights, void *scratch) {
    int64_t m = product->m, n = product->n, k = product->k, runs = sg_divide_up(k, RUN);
    int64_t apart = sg_divide_up(n, SG_STREAMS);
    for (int64_t column = 0; column < n; column += apart) { // The streams start while A is rounded.
        __builtin_prefetch(weights.scales + column);
        for (int byte = 0; byte < SG_STREAM_AHEAD / 4; byte += SG_CACHE_LINE)
            __builtin_prefetch((const int8_t *)weights.data + column * weights.column_stride + byte);
    }
    rounded_run *rounded = scratch;
    for (int64_t i = 0; i < m; i++)
        for (int64_t run = 0; run < runs; run++)
            if (!round_run(rounded + i * runs + run, product->a.data + i * product->a.row_stride + run * RUN,
                           sg_lesser(RUN, k - run * RUN)))
                return false;
    for (int64_t first = 0; first < apart; first++) {
        operands at;
        for (int j = 0; j < SG_STREAMS; j++)
            at.columns[j] = (const int8_t *)weights.data + sg_lesser(first + j * apart, n - 1) * weights.column_stride;
        for (int64_t i0 = 0; i0 < m; i0 += ROWS) {
            int64_t rows = sg_lesser(ROWS, m - i0);
            for (int i = 0; i < ROWS; i++)
                at.rows[i] = rounded + sg_lesser(i0 + i, m - 1) * runs;
            float result[ROWS][SG_STREAMS];
            if (rows == 1)
                dots(result, &at, 1, k);
            else
                dots(result, &at, ROWS, k);
            for (int64_t i = 0; i < rows; i++)
                for (int64_t j = 0, column = first; column < n; j++, column += apart)
                    product->c[(i0 + i) * product->c_stride + column] =
                        result[i][j] * weights.scales[column] + (product->bias ? product->bias[column] : 0);
        }
    }
    return true;
}
