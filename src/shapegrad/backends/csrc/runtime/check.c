// Refuses a program that could reach outside its buffers. One whose sizes vary is checked again when they change.
#include "program.h"

#include "signature.h"

// Far above any memory, and far enough below 2^63 that kernels can scale and add sizes freely.
#define MAX_EXTENT (INT64_C(1) << 48)

enum { GIL_ELEMENTS = 8 * 1024 }; // A program that touches fewer is over in a few microseconds.

bool sg_refuse(const char *problem) {
    PyErr_Format(PyExc_ValueError, "invalid program: %s", problem);
    return false;
}

// Only exact numbers are read, since others could run Python while the program is half changed.
static bool apply_patches(const sg_program *program, PyObject *numbers) {
    if (!PyTuple_CheckExact(numbers))
        return sg_refuse("the numbers must be a tuple");
    for (const sg_patch *patch = program->patches; patch; patch = patch->next) {
        if (patch->index < 0 || patch->index >= PyTuple_GET_SIZE(numbers))
            return sg_refuse("no such number");
        PyObject *number = PyTuple_GET_ITEM(numbers, patch->index);
        if (patch->is_real && PyFloat_CheckExact(number))
            *(double *)patch->place = PyFloat_AS_DOUBLE(number);
        else if (patch->is_real || !PyLong_CheckExact(number))
            return sg_refuse("a number has the wrong type");
        else if ((*(int64_t *)patch->place = PyLong_AsLongLong(number)) == -1 && PyErr_Occurred())
            return false;
    }
    return true;
}

static bool multiply_within_limit(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && *product > -MAX_EXTENT && *product < MAX_EXTENT;
}

static bool refuse_as_too_large(const sg_array *array) {
    PyObject *shape = PyArray_IntTupleFromIntp(array->rank, (const npy_intp *)array->shape);
    if (shape)
        PyErr_Format(PyExc_MemoryError, "an array of shape %R is too large", shape);
    Py_XDECREF(shape);
    return false;
}

// Works out all that follows from a layout's shape and given strides.
static bool measure(sg_layout *layout) {
    sg_array *array = &layout->array;
    int64_t *strides = (int64_t *)array->strides;
    int64_t item_size = sg_item_size(array->dtype), size = 1, low = 0, high = item_size;
    bool empty = false;
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t length = array->shape[axis], step = 0, reach = 0;
        if (length < 0)
            return sg_refuse("a negative size");
        empty |= length == 0;
        strides[axis] = length > 1 ? layout->given_strides[axis] : 0;
        if (length > 1 &&
            !(multiply_within_limit(size, length, &size) && multiply_within_limit(strides[axis], item_size, &step) &&
              multiply_within_limit(step, length - 1, &reach)))
            return refuse_as_too_large(array);
        layout->byte_strides[axis] = step;
        *(reach < 0 ? &low : &high) += reach;
    }
    array->size = empty ? 0 : size;
    layout->low = empty ? 0 : low, layout->high = empty ? 0 : high;
    return true;
}

// NumPy allocates size * item size bytes, so an output must lie in exactly those. Its axes of size 1 get the strides
// that NumPy would give them, since other libraries look.
static bool check_output(sg_layout *layout) {
    const sg_array *array = &layout->array;
    npy_intp *byte_strides = layout->byte_strides, inner_bytes = sg_item_size(array->dtype);
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        if (array->shape[axis] <= 1)
            byte_strides[axis] = inner_bytes;
        inner_bytes = byte_strides[axis] * sg_greater(array->shape[axis], 1);
    }
    return (layout->low == 0 && layout->high == array->size * sg_item_size(array->dtype)) ||
           sg_refuse("an output is not dense");
}

static bool check_buffers(sg_program *program, bool whole) {
    int64_t temporary_bytes = 0;
    bool moved = whole;
    for (Py_ssize_t i = 0; i < program->buffer_count; i++) {
        sg_buffer *buffer = &program->buffers[i];
        if (i >= program->first_temporary) {
            if (buffer->layout.high < 0)
                return sg_refuse("a temporary of negative size");
            if ((temporary_bytes += sg_lesser(buffer->layout.high, MAX_EXTENT)) >= MAX_EXTENT)
                return PyErr_Format(PyExc_MemoryError, "the temporaries are too large"), false;
            moved |= buffer->varies;
        } else if (whole || buffer->varies) {
            if (!measure(&buffer->layout) || (i >= program->first_output && !check_output(&buffer->layout)))
                return false;
        }
    }
    if (moved)
        sg_place(program, whole);
    return true;
}

static int alignment(sg_dtype dtype) { return sg_item_size(dtype) / (dtype >= SG_COMPLEX64 ? 2 : 1); }

static bool check_bounds(sg_operand *operand, const sg_layout *buffer) {
    if (operand->layout.array.size == 0)
        return operand->offset == 0 || sg_refuse("an empty operand has an offset");
    int64_t offset = operand->offset;
    if (offset <= -MAX_EXTENT || offset >= MAX_EXTENT || offset + operand->layout.low < buffer->low ||
        offset + operand->layout.high > buffer->high)
        return sg_refuse("an operand reaches outside its buffer");
    int needed = alignment(operand->layout.array.dtype);
    return (offset % needed == 0 && needed <= alignment(buffer->array.dtype)) || sg_refuse("an operand is not aligned");
}

static bool check_kernel_step(sg_step *step) {
    static char present;
    sg_array operands[SG_MAX_OPERANDS];
    if (step->call.operand_count > SG_MAX_OPERANDS)
        return sg_refuse("too many operands");
    for (int i = 0; i < step->call.operand_count; i++) {
        operands[i] = step->operands[i].layout.array;
        operands[i].data = step->operands[i].buffer < 0 ? NULL : &present;
        if (operands[i].rank > SG_MAX_RANK)
            return sg_refuse("an operand has too many axes");
    }
    int culprit;
    step->call.operands = operands;
    const char *problem = sg_check_step(step->kernel, &step->call, &culprit);
    step->call.operands = NULL;
    if (problem && culprit >= 0)
        PyErr_Format(PyExc_ValueError, "invalid program: %s(%s): operand %d: %s", step->kernel->name,
                     step->kernel->signature, culprit, problem);
    else if (problem)
        PyErr_Format(PyExc_ValueError, "invalid program: %s: check failed: %s", step->kernel->name, problem);
    return !problem;
}

static bool check_callback_step(const sg_step *step) {
    for (int i = 0; i < step->call.operand_count; i++)
        if (step->operands[i].buffer < 0)
            return sg_refuse("a callback's operand is absent");
    return (PyCallable_Check(step->callback) && step->call.integer_count >= 1) ||
           sg_refuse("a step is a kernel's name, or a function with the number of operands that it writes");
}

static bool check_step(sg_program *program, Py_ssize_t index, bool whole) {
    sg_step *step = &program->steps[index];
    for (int i = 0; i < step->call.operand_count; i++) {
        sg_operand *operand = &step->operands[i];
        if (operand->buffer < 0)
            continue;
        const sg_buffer *buffer = &program->buffers[operand->buffer];
        bool changed = whole || operand->varies;
        if ((changed && !measure(&operand->layout)) ||
            ((changed || buffer->varies) && !check_bounds(operand, &buffer->layout)))
            return false;
    }
    if (!whole && !step->varies)
        return true;
    if (!(step->kernel ? check_kernel_step(step) : check_callback_step(step)))
        return false;
    for (int i = 0; i < step->call.operand_count; i++) {
        Py_ssize_t buffer = step->operands[i].buffer;
        bool written = step->kernel ? step->call.written >> i & 1 : i < step->call.integers[0];
        if (written && buffer >= 0 && buffer < program->first_output) {
            program->buffers[buffer].written = true;
            program->first_write = sg_lesser(program->first_write, index);
        }
    }
    return true;
}

bool sg_check_program(sg_program *program, PyObject *numbers, bool whole) {
    Py_CLEAR(program->numbers);
    if (!apply_patches(program, numbers) || !check_buffers(program, whole))
        return false;
    int64_t elements = 0;
    for (Py_ssize_t index = 0; index < program->step_count; index++) {
        if (!check_step(program, index, whole))
            return false;
        const sg_step *step = &program->steps[index];
        for (int i = 0; i < step->call.operand_count && elements < GIL_ELEMENTS; i++)
            elements += step->operands[i].layout.array.size;
    }
    program->releases_gil = elements >= GIL_ELEMENTS;
    program->numbers = Py_NewRef(numbers);
    return true;
}
