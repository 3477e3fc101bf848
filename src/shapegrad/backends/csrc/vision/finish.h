// What becomes of a convolution's sums on their way to memory: y = clamp(norm(sums + bias) + addend), in registers, and
// then any elementwise chain, on each part of y while that is in cache. Every part is optional, and rounds as the
// separate op does.
#pragma once

#include "../basic/chain.h"
#include "channel_norm.h"

// These end a kernel's operands, of which the first is y. The chain's follow, each with the pixels and channels of y.
// Its integers follow the kernel's own. The reals are the range to clamp to, and then its constants.
#define SG_FINISH_OPERANDS                                                   \
    "in real[channels] dense optional, in real[3 channels] dense optional, " \
    "in real[batch height width channels] optional, ..."

typedef struct {
    const real *bias, *norm; // The norm's coefficients are rows of `channels`.
    const real *addend;      // Laid out like y.
    int64_t channels;
    sg_range range;
} sg_finish;

// `first_operand` is the bias, and `first_integer` the chain's.
const char *sg_check_finish(sg_call *call, int first_operand, int first_integer);
sg_finish sg_read_finish(const sg_call *call, int first_operand);
sg_chain sg_read_finishing_chain(const sg_call *call, int first_operand, int first_integer);

// Runs the chain, if there is one, on a block whose rows are pixels in reading order, and whose columns are channels.
void sg_chain_pixels(const sg_chain *chain, sg_block block);

// Finishes a vector of channels, from `channel` on, for a constant `count` of pixels that start at `offsets` in y.
SG_INLINE void sg_finish_sums(const sg_finish *finish, sg_vec *sums, int count, const int64_t *offsets, int64_t channel,
                              int64_t lanes) {
    if (finish->bias) {
        sg_vec bias = sg_load_partial(finish->bias + channel, lanes);
        SG_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] += bias;
    }
    if (finish->norm) {
        sg_affine map = sg_load_affine(finish->norm, finish->channels, channel, lanes);
        SG_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = sg_fma(sums[i] - map.centre, map.scale, map.shift);
    }
    if (finish->addend) {
        SG_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] += sg_load_partial(finish->addend + offsets[i] + channel, lanes);
    }
    if (finish->range.low > -INFINITY) {
        SG_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = sg_max(sg_splat(finish->range.low), sums[i]);
    }
    if (finish->range.high < INFINITY) {
        SG_UNROLL
        for (int i = 0; i < count; i++)
            sums[i] = sg_min(sg_splat(finish->range.high), sums[i]);
    }
}
