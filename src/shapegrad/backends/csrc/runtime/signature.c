#include "signature.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_NAMES = 64 };

typedef struct {
    const char *text;
    size_t length;
} word;

typedef struct {
    const char *cursor;
    sg_dtype precision;
    word names[MAX_NAMES];
    int64_t sizes[MAX_NAMES];
    int name_count;
} reader;

static const char malformed[] = "the kernel's signature is malformed";

// A run of letters, digits, dots and underscores, or else one character. Empty at the end.
static word next_word(reader *reader) {
    const char *start = reader->cursor + strspn(reader->cursor, " ");
    size_t length = strcspn(start, " [],");
    length += length == 0 && *start;
    reader->cursor = start + length;
    return (word){start, length};
}

static bool same_word(word a, word b) { return a.length == b.length && memcmp(a.text, b.text, a.length) == 0; }
static bool is(word a, const char *text) { return same_word(a, (word){text, strlen(text)}); }

static bool dtype_matches(const reader *reader, word name, sg_dtype dtype) {
    static const char *const names[SG_DTYPE_COUNT] = {
        [SG_BOOL] = "bool", [SG_UINT8] = "u8",   [SG_INT32] = "i32",   [SG_UINT32] = "u32",
        [SG_INT64] = "i64", [SG_UINT64] = "u64", [SG_FLOAT32] = "f32", [SG_FLOAT64] = "f64",
    };
    return is(name, "any") || (is(name, "real") && dtype == reader->precision) ||
           (names[dtype] && is(name, names[dtype]));
}

static bool size_matches(reader *reader, word name, int64_t size) {
    if (is(name, "_"))
        return true;
    if (name.text[0] >= '0' && name.text[0] <= '9')
        return strtoll(name.text, NULL, 10) == size;
    for (int i = 0; i < reader->name_count; i++)
        if (same_word(reader->names[i], name))
            return reader->sizes[i] == size;
    if (reader->name_count == MAX_NAMES)
        return false;
    reader->names[reader->name_count] = name;
    reader->sizes[reader->name_count++] = size;
    return true;
}

static const char *check_shape(reader *reader, const sg_array *operand) {
    if (!is(next_word(reader), "["))
        return malformed;
    int axis = 0;
    for (word name = next_word(reader); !is(name, "]"); name = next_word(reader)) {
        if (name.length == 0)
            return malformed;
        if (is(name, "..."))
            axis = operand->rank;
        else if (axis++ < operand->rank && !size_matches(reader, name, operand->shape[axis - 1]))
            return "wrong size";
    }
    return operand->data && axis != operand->rank ? "wrong number of axes" : NULL;
}

static const char *check_operand(reader *reader, const sg_array *operand, bool *written) {
    word direction = next_word(reader);
    if (!is(direction, "in") && !is(direction, "out"))
        return direction.length ? malformed : "one too many";
    *written = is(direction, "out");
    if (!dtype_matches(reader, next_word(reader), operand->dtype) && operand->data)
        return "wrong dtype";
    const char *problem = check_shape(reader, operand);
    if (problem)
        return problem;
    bool optional = false;
    for (word flag = next_word(reader); flag.length && !is(flag, ","); flag = next_word(reader)) {
        int last = operand->rank - 1;
        if (is(flag, "optional"))
            optional = true;
        else if (!is(flag, "dense") && !is(flag, "inner"))
            return malformed;
        else if (is(flag, "dense") && !sg_is_dense(operand))
            return "not dense";
        else if (operand->size > 0 && last >= 0 && operand->shape[last] > 1 && operand->strides[last] != 1)
            return "the last axis is strided";
    }
    return operand->data || optional ? NULL : "absent";
}

// Whether the signature leaves the remaining operands to `check`.
static bool is_open_ended(reader reader) { return is(next_word(&reader), "..."); }

const char *sg_check_step(const sg_kernel *kernel, sg_call *call, int *culprit) {
    *culprit = -1;
    if (kernel->integers != SG_ANY_COUNT && call->integer_count != kernel->integers)
        return "wrong number of integers";
    if (kernel->reals != SG_ANY_COUNT && call->real_count != kernel->reals)
        return "wrong number of reals";
    if (kernel->signature) {
        reader reader = {.cursor = kernel->signature, .precision = call->precision};
        for (int index = 0; index < call->operand_count && !is_open_ended(reader); index++) {
            bool written = false;
            const char *problem = check_operand(&reader, &call->operands[index], &written);
            if (problem)
                return *culprit = index, problem;
            call->written |= (uint64_t)written << index;
        }
        if (!is_open_ended(reader) && next_word(&reader).length)
            return "too few operands";
    }
    return kernel->check ? kernel->check(call) : NULL;
}
