/* The most that a core can read from memory: sums of several distant streams, for each of which it fetches ahead. */
#include <stdint.h>

typedef uint32_t quarter
    __attribute__((vector_size(16), aligned(1))); /* Of a cache line. Every CPU has such vectors. */

uint32_t read_all(const quarter *memory, long bytes, long streams) {
    long length = bytes / streams / 64 * 4;
    quarter sum = {0};
    for (long at = 0; at < length; at += 4) {
        for (long stream = 0; stream < streams; stream++) {
            const quarter *line = memory + stream * length + at;
            sum += (line[0] ^ line[1]) + (line[2] ^ line[3]);
        }
    }
    return sum[0] + sum[1] + sum[2] + sum[3];
}
