// Dropout's mask, as a hash of a key and each element's position. ops/dropout.py draws the same bits.
#pragma once

#include "simd.h"

typedef struct {
    uint32_t salt[2];
    int32_t threshold; // Draws have 24 bits. One below this drops its element.
    real factor;
} dropout_mask;

typedef uint32_t hash_vec __attribute__((vector_size(4 * SG_LANES)));
typedef int32_t draw_vec __attribute__((vector_size(4 * SG_LANES)));

// MurmurHash3's finalizer.
SG_INLINE hash_vec scramble(hash_vec bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
    return bits ^ bits >> 16;
}

SG_INLINE bool is_probability(double p) { return p >= 0 && p <= 1; }

static inline dropout_mask new_dropout_mask(const uint64_t key[2], double p) {
    hash_vec salt = {0x243F6A88u, 0x9E3779B9u};
    for (int word = 0; word < 4; word++)
        salt = scramble(salt + (uint32_t)(key[word / 2] >> word % 2 * 32));
    return (dropout_mask){{salt[0], salt[1]}, (int32_t)(p * (1 << 24)), p < 1 ? (real)(1 / (1 - p)) : 0};
}

// 0 for each position that is dropped, and 1 / (1 - p) for each other.
SG_INLINE sg_vec dropout_factors(dropout_mask mask, sg_uvec positions) {
    hash_vec salted = __builtin_convertvector(positions, hash_vec) ^ mask.salt[0];
    draw_vec draws = (draw_vec)(scramble(scramble(salted) + mask.salt[1]) >> 8);
    return sg_keep(__builtin_convertvector(draws >= mask.threshold, sg_ivec), sg_splat(mask.factor));
}
