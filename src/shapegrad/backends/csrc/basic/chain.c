// Runs a chain over operands of any layout, and is the kernel "elementwise".
#include "chain.h"

#include "dtypes.h"

enum {
    SLOTS = 64,
    BLOCK = SG_CHAIN_FLOATS / SLOTS,
    TRANSPOSED_COLUMNS = BLOCK / 16, // Leaves rows enough to use whole cache lines of a transposed operand.
    TASK_ELEMENTS = 16 * 1024,
    INSTRUCTION_INTEGERS = sizeof(sg_instruction) / sizeof(int64_t),
    BYTE_RUN = 32, // Compilers vectorise a loop of a known length.
};

sg_chain sg_read_chain(const sg_call *call, int first_operand, int first_integer) {
    return (sg_chain){
        .operands = call->operands + first_operand,
        .instructions = (const sg_instruction *)(call->integers + first_integer + 1),
        .constants = call->reals,
        .operand_count = call->operand_count - first_operand,
        .output_count = (int)call->integers[first_integer],
        .instruction_count = (call->integer_count - first_integer - 1) / INSTRUCTION_INTEGERS,
        .constant_count = call->real_count,
    };
}

static bool is_slot(int64_t index) { return index >= 0 && index < SLOTS; }

const char *sg_check_chain(sg_call *call, int first_operand, int first_integer) {
    SG_REQUIRE(call->operand_count > first_operand && call->integer_count > first_integer);
    SG_REQUIRE((call->integer_count - first_integer - 1) % INSTRUCTION_INTEGERS == 0);
    sg_chain chain = sg_read_chain(call, first_operand, first_integer);
    SG_REQUIRE(chain.output_count > 0 && chain.output_count <= chain.operand_count);
    SG_REQUIRE(chain.constant_count <= SLOTS - chain.operand_count);
    for (int i = 0; i < chain.operand_count; i++) {
        const sg_array *operand = &chain.operands[i];
        SG_REQUIRE(operand->data && operand->rank >= 2 && sg_same_shape(operand, chain.operands));
        SG_REQUIRE(sg_is_plain(operand->dtype));
        SG_REQUIRE(i >= chain.output_count || operand->dtype == SG_BOOL || sg_computes_with(operand->dtype));
        call->written |= (uint64_t)(i < chain.output_count) << (first_operand + i);
    }
    // A slot has memory behind it only once it has been bound or written.
    int first_register = chain.operand_count + chain.constant_count;
    bool ready[SLOTS] = {0};
    for (int i = chain.output_count; i < first_register; i++)
        ready[i] = true;
    for (const sg_instruction *next = chain.instructions; next < chain.instructions + chain.instruction_count; next++) {
        SG_REQUIRE(next->operation >= 0 && next->operation < sg_operation_count);
        SG_REQUIRE(is_slot(next->result) && is_slot(next->x) && is_slot(next->y) && is_slot(next->z));
        SG_REQUIRE(ready[next->x] && ready[next->y] && ready[next->z]);
        SG_REQUIRE(next->result < chain.output_count || next->result >= first_register);
        ready[next->result] = true;
    }
    for (int i = 0; i < chain.output_count; i++)
        SG_REQUIRE(ready[i]);
    return NULL;
}

// One matrix of an operand. Strides are in elements.
typedef struct {
    char *data;
    int64_t row_stride, column_stride;
    sg_dtype dtype;
} matrix_window;

static char *element(const matrix_window *window, int64_t row, int64_t column) {
    return window->data + (row * window->row_stride + column * window->column_stride) * sg_item_size(window->dtype);
}

static void widen_booleans(real *restrict to, const uint8_t *restrict from, int64_t count) {
    for (; count >= BYTE_RUN; count -= BYTE_RUN, to += BYTE_RUN, from += BYTE_RUN)
        for (int i = 0; i < BYTE_RUN; i++)
            to[i] = (real)(int32_t)(from[i] < 1 ? from[i] : 1);
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i] != 0;
}

static void narrow_booleans(uint8_t *restrict to, const real *restrict from, int64_t count) {
    for (; count >= BYTE_RUN; count -= BYTE_RUN, to += BYTE_RUN, from += BYTE_RUN)
        for (int i = 0; i < BYTE_RUN; i++)
            to[i] = from[i] != 0;
    for (int64_t i = 0; i < count; i++)
        to[i] = from[i] != 0;
}

static void load_row(real *to, const char *from, int64_t stride, sg_dtype dtype, int64_t count) {
    if (dtype == SG_BOOL && stride == 1)
        widen_booleans(to, (const uint8_t *)from, count);
    else
        sg_read_reals(to, from, stride, dtype, count);
}

// Returns the slot of an input that cannot be read where it lies.
static sg_slot stage_input(const matrix_window *input, sg_block block, sg_slot slot) {
    const char *first = element(input, block.row, block.column);
    if (input->dtype == SG_REAL && input->row_stride == 1 && input->column_stride != 0) {
        sg_transpose(slot.data, slot.row_stride, (const real *)first, input->column_stride, block.columns, block.rows);
        return slot;
    }
    if (input->row_stride == 0)
        slot.row_stride = 0, block.rows = 1;
    slot.step = input->column_stride != 0;
    for (int64_t i = 0; i < block.rows; i++) {
        real *row = slot.data + i * slot.row_stride;
        const char *from = element(input, block.row + i, block.column);
        if (slot.step == 0 && input->dtype == SG_REAL) {
            sg_store(row, sg_splat(*(const real *)from));
            continue;
        }
        load_row(row, from, input->column_stride, input->dtype, slot.step ? block.columns : 1);
        if (slot.step == 0)
            sg_store(row, sg_splat(row[0]));
    }
    return slot;
}

static void store_output(const matrix_window *output, sg_block block, sg_slot slot) {
    for (int64_t i = 0; i < block.rows; i++) {
        const real *row = slot.data + i * slot.row_stride;
        char *to = element(output, block.row + i, block.column);
        if (output->dtype == SG_REAL)
            for (int64_t j = 0; j < block.columns; j++)
                ((real *)to)[j * output->column_stride] = row[j];
        else if (sg_is_narrow(output->dtype))
            sg_write_narrow_reals(to, output->column_stride, output->dtype, row, block.columns);
        else if (output->column_stride == 1)
            narrow_booleans((uint8_t *)to, row, block.columns);
        else
            for (int64_t j = 0; j < block.columns; j++)
                to[j * output->column_stride] = row[j] != 0;
    }
}

static bool is_direct(const matrix_window *window) { return window->dtype == SG_REAL && window->column_stride == 1; }

static void run_block(const sg_chain *chain, const matrix_window *windows, sg_slot *slots, real *memory,
                      sg_block block) {
    int64_t row_stride = sg_round_up(block.columns, SG_LANES);
    for (int i = 0; i < chain->operand_count; i++) {
        const matrix_window *window = &windows[i];
        sg_slot staged = {memory + i * BLOCK, row_stride, 1};
        if (is_direct(window))
            slots[i] = (sg_slot){(real *)element(window, block.row, block.column), window->row_stride, 1};
        else
            slots[i] = i < chain->output_count ? staged : stage_input(window, block, staged);
    }
    for (int i = 0; i < chain->instruction_count; i++) {
        sg_instruction next = chain->instructions[i];
        if (next.result >= chain->output_count)
            slots[next.result] = (sg_slot){memory + next.result * BLOCK, row_stride, 1};
        sg_operations[next.operation].apply(&(sg_operation_call){&slots[next.result], &slots[next.x], &slots[next.y],
                                                                 &slots[next.z], block.rows, block.columns});
    }
    for (int i = 0; i < chain->output_count; i++)
        if (!is_direct(&windows[i]))
            store_output(&windows[i], block, slots[i]);
}

static void change_signs(uint16_t *to, const uint16_t *from, int64_t count, uint16_t kept, uint16_t flipped) {
    for (; count >= SG_SHORTS; count -= SG_SHORTS, to += SG_SHORTS, from += SG_SHORTS)
        *(sg_short_vec *)to = (*(const sg_short_vec *)from & kept) ^ flipped;
    for (int64_t i = 0; i < count; i++)
        to[i] = (from[i] & kept) ^ flipped;
}

// Staging would be most of the work in a lone cast of a narrow float, or a change of its sign. Returns whether it was.
static bool run_unstaged(const sg_chain *chain, const matrix_window *to, const matrix_window *from, sg_block block) {
    const char *name = sg_operations[chain->instructions->operation].name;
    if (!(sg_is_narrow(to->dtype) || sg_is_narrow(from->dtype)) || to->column_stride != 1 || from->column_stride != 1)
        return false;
    bool casts = (is_direct(to) || is_direct(from)) && !strcmp(name, "copy"), negates = !strcmp(name, "negative");
    if (!casts && !(to->dtype == from->dtype && (negates || !strcmp(name, "abs"))))
        return false;
    for (int64_t i = block.row; i < block.row + block.rows; i++) {
        void *results = element(to, i, block.column), *values = element(from, i, block.column);
        if (!casts)
            change_signs(results, values, block.columns, negates ? 0xFFFF : 0x7FFF, negates ? 0x8000 : 0);
        else if (is_direct(to))
            sg_read_reals(results, values, 1, from->dtype, block.columns);
        else
            sg_write_narrow_reals(results, 1, to->dtype, values, block.columns);
    }
    return true;
}

static bool has_transposed_operand(const sg_chain *chain) {
    for (const sg_array *operand = chain->operands; operand < chain->operands + chain->operand_count; operand++)
        if (operand->strides[operand->rank - 2] == 1 && operand->strides[operand->rank - 1] > 1)
            return true;
    return false;
}

// Whether each row of the block follows on from the one before, as in the epilogue of a narrow product.
static bool are_runs(const matrix_window *windows, int count, sg_block block) {
    for (int i = 0; i < count; i++)
        if (windows[i].row_stride != block.columns * windows[i].column_stride)
            return false;
    return true;
}

void sg_run_chain(const sg_chain *chain, int64_t matrix, sg_block block) {
    real *memory = sg_thread_buffer() + SG_PACKING_FLOATS;
    matrix_window windows[SLOTS];
    sg_slot slots[SLOTS];
    for (int i = 0; i < chain->operand_count; i++) {
        const sg_array *operand = &chain->operands[i];
        int batch_axes = operand->rank - 2;
        char *data = (char *)operand->data + sg_offset(operand, batch_axes, matrix) * sg_item_size(operand->dtype);
        windows[i] =
            (matrix_window){data, operand->strides[batch_axes], operand->strides[batch_axes + 1], operand->dtype};
    }
    bool is_lone = chain->instruction_count == 1 && chain->operand_count == 2 && chain->instructions->x == 1;
    if (is_lone && run_unstaged(chain, &windows[0], &windows[1], block))
        return;
    for (int i = 0, slot = chain->operand_count; i < chain->constant_count; i++, slot++) {
        slots[slot] = (sg_slot){memory + slot * BLOCK, 0, 0};
        sg_store(slots[slot].data, sg_splat((real)chain->constants[i]));
    }
    if (block.rows > 1 && are_runs(windows, chain->operand_count, block)) {
        for (int i = 0; i < chain->operand_count; i++)
            windows[i].data = element(&windows[i], block.row, block.column);
        block = (sg_block){0, 0, 1, block.rows * block.columns};
    }
    int64_t widest = block.rows >= SG_LANES && has_transposed_operand(chain) ? TRANSPOSED_COLUMNS : BLOCK;
    int64_t columns = sg_lesser(block.columns, widest);
    int64_t rows = block.rows == 1 ? 1 : BLOCK / (int32_t)sg_round_up(columns, SG_LANES);
    for (int64_t i = 0; i < block.rows; i += rows)
        for (int64_t j = 0; j < block.columns; j += columns)
            run_block(chain, windows, slots, memory,
                      (sg_block){block.row + i, block.column + j, sg_lesser(rows, block.rows - i),
                                 sg_lesser(columns, block.columns - j)});
}

typedef struct {
    sg_chain chain;
    sg_tiling tiling;
} elementwise_plan;

static void elementwise_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const elementwise_plan *plan = context;
    sg_piece piece = sg_piece_at(&plan->tiling, index);
    for (int64_t matrix = piece.first_matrix; matrix < piece.end_matrix; matrix++)
        sg_run_chain(&plan->chain, matrix, piece.block);
}

static void run_elementwise(const sg_call *call) {
    const sg_array *output = call->operands;
    int64_t rows = output->shape[output->rank - 2], columns = output->shape[output->rank - 1];
    elementwise_plan plan;
    plan.chain = sg_read_chain(call, 0, 0);
    if (output->size == 0)
        return;
    if (output->rank == 2 && output->size <= TASK_ELEMENTS) {
        sg_run_chain(&plan.chain, 0, (sg_block){0, 0, rows, columns});
        return;
    }
    int64_t widest = has_transposed_operand(&plan.chain) ? TASK_ELEMENTS / sg_lesser(rows, 64) : TASK_ELEMENTS;
    plan.tiling = sg_tile_by_size(output->size / rows / columns, rows, columns, widest, TASK_ELEMENTS);
    sg_parallel(call, sg_piece_count(&plan.tiling), output->size, 0, elementwise_task, &plan);
}

static const char *check_elementwise(sg_call *call) { return sg_check_chain(call, 0, 0); }

const sg_kernel sg_elementwise_kernel = {
    .name = "elementwise",
    .integers = SG_ANY_COUNT,
    .reals = SG_ANY_COUNT,
    .check = check_elementwise,
    .run = run_elementwise,
};
