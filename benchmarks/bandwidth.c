/* The most that a core can read from memory: sums of several distant streams, for each of which it fetches ahead. */
#include <stdint.h>

typedef uint32_t line __attribute__((vector_size(64), aligned(1)));

uint32_t read_all(const line *memory, long bytes, long streams) {
    long length = bytes / (long)sizeof(line) / streams;
    line sum = {0};
    for (long at = 0; at < length; at++)
        for (long stream = 0; stream < streams; stream++)
            sum += memory[stream * length + at];
    uint32_t total = 0;
    for (int lane = 0; lane < 16; lane++)
        total += sum[lane];
    return total;
}
