// A chain is a short program of elementwise operations. It is interpreted one block of elements at a time, so that its
// intermediate values stay in L1 and the cost of interpreting is spread over the block.
#pragma once

#include "gemm.h"

// A block of values. Element (i, j) is data[i * row_stride + j], or if `step` is 0, a row is one vector repeated.
typedef struct {
    real *data;
    int64_t row_stride, step;
} sg_slot;

// Copying a slot that was just written would wait for all the stores before it.
typedef struct {
    const sg_slot *result, *x, *y, *z;
    int64_t rows, columns;
} sg_operation_call;

typedef struct {
    const char *name;
    void (*apply)(const sg_operation_call *call);
} sg_operation;

// An instruction names its operation by its place here.
extern const sg_operation sg_operations[];
extern const int sg_operation_count;

// Slots are numbered: outputs, inputs, constants, and then registers. Booleans are 0 and 1 in a slot.
typedef struct {
    int64_t operation, result, x, y, z;
} sg_instruction;

// A step's integers are the number of outputs and then the instructions, and its reals are the constants.
// The operands have one shape, which is a batch of matrices.
typedef struct {
    const sg_array *operands;
    const sg_instruction *instructions;
    const double *constants;
    int operand_count, output_count, instruction_count, constant_count;
} sg_chain;

// For a kernel's `check`: the chain takes the call's operands from `first_operand`, and its integers from
// `first_integer`.
const char *sg_check_chain(sg_call *call, int first_operand, int first_integer);
sg_chain sg_read_chain(const sg_call *call, int first_operand, int first_integer);

// Computes `block` of the matrix that is number `matrix` in the batch.
void sg_run_chain(const sg_chain *chain, int64_t matrix, sg_block block);
