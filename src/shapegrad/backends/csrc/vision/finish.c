#include "finish.h"

enum { BIAS, NORM, ADDEND, FIRST_OF_CHAIN };
enum { RANGE_REALS = 2 };

static bool has_chain(const sg_call *call, int first_operand) {
    return call->operand_count > first_operand + FIRST_OF_CHAIN;
}

// A chain takes all of a call's reals for its constants.
static sg_call without_range(const sg_call *call) {
    sg_call rest = *call;
    rest.reals += RANGE_REALS, rest.real_count -= RANGE_REALS;
    return rest;
}

const char *sg_check_finish(sg_call *call, int first_operand, int first_integer) {
    const sg_array *y = call->operands, *addend = &call->operands[first_operand + ADDEND];
    SG_REQUIRE(call->integer_count >= first_integer && call->real_count >= RANGE_REALS && sg_none_empty(call));
    SG_REQUIRE(!addend->data || memcmp(addend->strides, y->strides, 4 * sizeof *y->strides) == 0);
    if (!has_chain(call, first_operand))
        return NULL;
    const sg_array *output = &call->operands[first_operand + FIRST_OF_CHAIN];
    sg_call rest = without_range(call);
    SG_REQUIRE_OK(sg_check_chain(&rest, first_operand + FIRST_OF_CHAIN, first_integer));
    SG_REQUIRE(output->size == y->size && output->shape[output->rank - 1] == y->shape[3]);
    call->written = rest.written;
    return NULL;
}

sg_finish sg_read_finish(const sg_call *call, int first_operand) {
    const sg_array *operands = call->operands + first_operand;
    return (sg_finish){operands[BIAS].data, operands[NORM].data, operands[ADDEND].data, call->operands[0].shape[3],
                       sg_range_of(call)};
}

sg_chain sg_read_finishing_chain(const sg_call *call, int first_operand, int first_integer) {
    if (!has_chain(call, first_operand))
        return (sg_chain){0};
    sg_call rest = without_range(call);
    return sg_read_chain(&rest, first_operand + FIRST_OF_CHAIN, first_integer);
}

void sg_chain_pixels(const sg_chain *chain, sg_block block) {
    if (!chain->operands)
        return;
    const int64_t height = chain->operands->shape[chain->operands->rank - 2];
    for (int64_t pixel = block.row, rows; pixel < block.row + block.rows; pixel += rows) {
        rows = sg_lesser(height - pixel % height, block.row + block.rows - pixel);
        sg_run_chain(chain, pixel / height, (sg_block){pixel % height, block.column, rows, block.columns});
    }
}
