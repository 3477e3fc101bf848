// Samples and permutations. They are, bit for bit, those that NumPy's generator draws from Philox with the same key.
#include <math.h>
#include <string.h>

#include "kernel.h"

enum { BLOCKS = 4, WORDS = 8 * BLOCKS, ROUNDS = 10 };

// Philox 4x64, of Salmon, Moraes, Dror and Shaw. Several blocks at once keep the multiplier busy.
typedef struct {
    uint64_t key[2], counter;
    uint32_t words[WORDS];
} stream;

static void refill(stream *bits) {
    for (int block = 0; block < BLOCKS; block++) {
        uint64_t a = ++bits->counter, b = 0, c = 0, d = 0, first = bits->key[0], second = bits->key[1];
        _Pragma("GCC unroll 10") for (int round = 0; round < ROUNDS; round++) {
            __extension__ unsigned __int128 left = a, right = c;
            left *= 0xD2E7470EE14C6C93u, right *= 0xCA5A826395121157u;
            a = (uint64_t)(right >> 64) ^ b ^ first, b = (uint64_t)right;
            c = (uint64_t)(left >> 64) ^ d ^ second, d = (uint64_t)left;
            first += 0x9E3779B97F4A7C15u, second += 0xBB67AE8584CAA73Bu;
        }
        memcpy(bits->words + 8 * block, (uint64_t[]){a, b, c, d}, 4 * sizeof(uint64_t));
    }
}

// `*used` counts the words taken since the last refill. Apart from the stream, it can stay in a register.
SG_INLINE uint32_t next_word(stream *bits, int *used) {
    if (*used == WORDS)
        refill(bits), *used = 0;
    return bits->words[(*used)++];
}

SG_INLINE float next_float(stream *bits, int *used) { return (float)(next_word(bits, used) >> 8) * 0x1p-24f; }

SG_INLINE double next_double(stream *bits, int *used) {
    uint64_t low = next_word(bits, used), high = next_word(bits, used);
    return (double)(int64_t)((high << 32 | low) >> 11) * 0x1p-53;
}

static stream stream_of(const sg_array *key) {
    const uint64_t *halves = key->data;
    return (stream){.key = {halves[0], halves[1]}};
}

static void run_uniform(const sg_call *call) {
    const sg_array *to = &call->operands[0];
    stream bits = stream_of(&call->operands[1]);
    int used = WORDS;
    if (to->dtype == SG_FLOAT32)
        for (int64_t i = 0; i < to->size; i++)
            ((float *)to->data)[i] = next_float(&bits, &used);
    else
        for (int64_t i = 0; i < to->size; i++)
            ((double *)to->data)[i] = next_double(&bits, &used);
}

static const char *check_uniform(sg_call *call) {
    SG_REQUIRE(call->operands[0].dtype == SG_FLOAT32 || call->operands[0].dtype == SG_FLOAT64);
    return NULL;
}

const sg_kernel sg_uniform_kernel = {
    .name = "uniform",
    .signature = "out any[count] dense, in u64[2] dense",
    .check = check_uniform,
    .run = run_uniform,
};

// Fisher and Yates's shuffle, from the end. A word that names no place is rejected. A branch on that would often be
// mispredicted, so the element swaps with itself instead.
static void run_permutation(const sg_call *call) {
    int64_t *to = call->operands[0].data, count = call->operands[0].size;
    stream bits = stream_of(&call->operands[1]);
    int used = WORDS;
    for (int64_t i = 0; i < count; i++)
        to[i] = i;
    for (int64_t last = count - 1; last > 0;)
        for (int64_t mask = UINT32_MAX >> __builtin_clz((uint32_t)last); last > mask / 2;) {
            int64_t drawn = next_word(&bits, &used) & mask, other = sg_lesser(drawn, last), moved = to[other];
            to[other] = to[last], to[last] = moved;
            last -= drawn <= last;
        }
}

static const char *check_permutation(sg_call *call) {
    SG_REQUIRE(call->operands[0].size <= UINT32_MAX);
    return NULL;
}

const sg_kernel sg_permutation_kernel = {
    .name = "permutation",
    .signature = "out i64[count] dense, in u64[2] dense",
    .check = check_permutation,
    .run = run_permutation,
};

// Marsaglia and Tsang's ziggurat, with the tables of draws.py. Layer 0 is the base, which includes the tail.
typedef struct {
    const float *widths, *heights;
    const uint32_t *cores;
} ziggurat;

#define TAIL_START 3.6541528853610088

SG_INLINE float next_in_tail(stream *bits, int *used) {
    for (;;) {
        float x = -(float)(1 / TAIL_START) * log1pf(-next_float(bits, used)), y = -log1pf(-next_float(bits, used));
        if (y + y > x * x)
            return (float)TAIL_START + x;
    }
}

SG_INLINE float next_normal(stream *bits, int *used, ziggurat tables) {
    for (;;) {
        uint32_t word = next_word(bits, used), layer = word & 0xFF, steps = word >> 9;
        float x = (float)(int32_t)steps * tables.widths[layer] * (float)(1 - (int32_t)(word >> 7 & 2));
        if (__builtin_expect(steps < tables.cores[layer], 1))
            return x;
        if (layer == 0)
            return steps >> 8 & 1 ? -next_in_tail(bits, used) : next_in_tail(bits, used);
        float low = tables.heights[layer], high = tables.heights[layer - 1];
        if ((high - low) * next_float(bits, used) + low < exp(-0.5 * x * x))
            return x;
    }
}

static void run_normal(const sg_call *call) {
    const sg_array *operands = call->operands;
    stream bits = stream_of(&operands[1]);
    ziggurat tables = {operands[2].data, operands[3].data, operands[4].data};
    float *to = operands[0].data;
    int used = WORDS;
    for (int64_t i = 0, count = operands[0].size; i < count; i++)
        to[i] = next_normal(&bits, &used, tables);
}

const sg_kernel sg_normal_kernel = {
    .name = "normal",
    .signature = "out f32[count] dense, in u64[2] dense, in f32[256] dense, in f32[256] dense, in u32[256] dense",
    .run = run_normal,
};
