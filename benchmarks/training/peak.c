/* The most float32 arithmetic that one core can do: independent multiply-adds that never leave the registers. */

#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float vector __attribute__((vector_size(LANES * sizeof(float))));

volatile float factor = 0.5f, sink;

/* Returns the number of operations done. */
double multiply_add(long rounds) {
    vector scale = factor + (vector){0}, shift = factor + scale, sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++)
        sums[chain] = shift + factor;
    for (long round = 0; round < rounds; round++) {
#pragma GCC unroll 24
        for (int chain = 0; chain < CHAINS; chain++)
            sums[chain] = sums[chain] * scale + shift;
    }
    for (int chain = 1; chain < CHAINS; chain++)
        sums[0] += sums[chain];
    for (int lane = 0; lane < LANES; lane++)
        sink = sums[0][lane];
    return 2.0 * LANES * CHAINS * (double)rounds;
}
