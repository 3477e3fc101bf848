// Turns Python's description of a program into C's, refusing anything that could reach outside its buffers.
#include "program.h"

#include <structmember.h>

#include "pool.h"
#include "signature.h"

// Far above any memory, and far enough below 2^63 that kernels can scale and add sizes freely.
#define MAX_EXTENT (INT64_C(1) << 48)

enum {
    GIL_ELEMENTS = 8 * 1024, // A program that touches fewer is over in a few microseconds.
    SMALL_ARENA_BYTES = 16 * 1024,
};

static bool refuse(const char *problem) {
    PyErr_Format(PyExc_ValueError, "invalid program: %s", problem);
    return false;
}

// Zeroed memory that lives as long as the program.
static void *reserve(sg_program *program, Py_ssize_t count, size_t size) {
    void **chunk = PyMem_Calloc(1, 2 * sizeof(void *) + (size_t)count * size);
    if (!chunk)
        return PyErr_NoMemory();
    chunk[0] = program->allocations;
    program->allocations = chunk;
    return chunk + 2;
}

static bool is_tuple(PyObject *object) { return PyTuple_Check(object) || refuse("expected a tuple"); }

static int64_t *read_integers(sg_program *program, PyObject *tuple) {
    int64_t *values = reserve(program, PyTuple_GET_SIZE(tuple), sizeof *values);
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(tuple); i++)
        if ((values[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i))) == -1 && PyErr_Occurred())
            return NULL;
    return values;
}

static double *read_reals(sg_program *program, PyObject *tuple) {
    double *values = reserve(program, PyTuple_GET_SIZE(tuple), sizeof *values);
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(tuple); i++)
        if ((values[i] = PyFloat_AsDouble(PyTuple_GET_ITEM(tuple, i))) == -1 && PyErr_Occurred())
            return NULL;
    return values;
}

static bool multiply_within_limit(int64_t a, int64_t b, int64_t *product) {
    return !__builtin_mul_overflow(a, b, product) && *product > -MAX_EXTENT && *product < MAX_EXTENT;
}

// Reads (dtype name, shape, strides in elements).
static bool read_layout(sg_program *program, PyObject *description, sg_layout *layout) {
    const char *name;
    PyObject *shape_tuple, *strides_tuple;
    if (!is_tuple(description) ||
        !PyArg_ParseTuple(description, "sO!O!", &name, &PyTuple_Type, &shape_tuple, &PyTuple_Type, &strides_tuple))
        return false;
    sg_dtype dtype = 0;
    while (strcmp(name, sg_dtype_names[dtype]) != 0)
        if (++dtype == SG_DTYPE_COUNT)
            return refuse("unknown dtype");
    Py_ssize_t rank = PyTuple_GET_SIZE(shape_tuple);
    if (rank > NPY_MAXDIMS || PyTuple_GET_SIZE(strides_tuple) != rank)
        return refuse("too many axes, or not one stride for each");
    int64_t *shape, *strides;
    npy_intp *byte_strides;
    if (!(shape = read_integers(program, shape_tuple)) || !(strides = read_integers(program, strides_tuple)) ||
        !(byte_strides = reserve(program, rank, sizeof *byte_strides)))
        return false;

    int64_t item_size = sg_item_size(dtype), size = 1, low = 0, high = item_size;
    bool empty = false;
    for (Py_ssize_t axis = 0; axis < rank; axis++) {
        int64_t step, reach;
        if (shape[axis] < 0)
            return refuse("a negative size");
        empty |= shape[axis] == 0;
        if (shape[axis] <= 1) {
            strides[axis] = 0;
            continue;
        }
        if (!multiply_within_limit(size, shape[axis], &size) ||
            !multiply_within_limit(strides[axis], item_size, &step) ||
            !multiply_within_limit(step, shape[axis] - 1, &reach)) {
            PyErr_Format(PyExc_MemoryError, "an array of shape %R is too large", shape_tuple);
            return false;
        }
        byte_strides[axis] = step;
        *(reach < 0 ? &low : &high) += reach;
    }
    sg_array array = {NULL, shape, strides, empty ? 0 : size, (int)rank, dtype};
    *layout = (sg_layout){array, byte_strides, empty ? 0 : low, empty ? 0 : high};
    return true;
}

// NumPy allocates size * item size bytes, so an output must lie in exactly those. Its axes of size 1 get the strides
// that NumPy would give them, since other libraries look.
static bool check_output(sg_layout *layout) {
    const sg_array *array = &layout->array;
    npy_intp *byte_strides = (npy_intp *)layout->byte_strides, inner_bytes = sg_item_size(array->dtype);
    for (int axis = array->rank - 1; axis >= 0; axis--) {
        if (array->shape[axis] <= 1)
            byte_strides[axis] = inner_bytes;
        inner_bytes = byte_strides[axis] * sg_greater(array->shape[axis], 1);
    }
    return (layout->low == 0 && layout->high == array->size * sg_item_size(array->dtype)) ||
           refuse("an output is not dense");
}

static bool read_buffers(sg_program *program, PyObject *inputs, PyObject *constants, PyObject *outputs) {
    program->input_count = PyTuple_GET_SIZE(inputs);
    program->first_output = program->input_count + PyTuple_GET_SIZE(constants);
    program->arena_index = program->first_output + PyTuple_GET_SIZE(outputs);
    sg_buffer *buffer = program->buffers = reserve(program, program->arena_index + 1, sizeof *buffer);
    if (!buffer)
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); i++, buffer++)
        if (!read_layout(program, PyTuple_GET_ITEM(inputs, i), &buffer->layout))
            return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(constants); i++, buffer++) {
        PyObject *pair = PyTuple_GET_ITEM(constants, i), *layout;
        if (!is_tuple(pair) || !PyArg_ParseTuple(pair, "O!O", &PyArray_Type, &buffer->constant, &layout) ||
            !read_layout(program, layout, &buffer->layout))
            return false;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(outputs); i++, buffer++)
        if (!read_layout(program, PyTuple_GET_ITEM(outputs, i), &buffer->layout) || !check_output(&buffer->layout))
            return false;
    if (program->arena_bytes >= MAX_EXTENT)
        return PyErr_Format(PyExc_MemoryError, "temporaries of %lld bytes are too large", program->arena_bytes), false;
    buffer->layout = (sg_layout){.array.dtype = SG_COMPLEX128, .high = program->arena_bytes};
    return program->arena_bytes >= 0 || refuse("a negative arena size");
}

static int alignment(sg_dtype dtype) { return sg_item_size(dtype) / (dtype >= SG_COMPLEX64 ? 2 : 1); }

// Reads None, or (buffer, offset in bytes, layout).
static bool read_operand(sg_program *program, PyObject *description, sg_operand *operand) {
    long long offset;
    PyObject *layout;
    operand->buffer = -1;
    if (description == Py_None)
        return true;
    if (!is_tuple(description) || !PyArg_ParseTuple(description, "nLO", &operand->buffer, &offset, &layout) ||
        !read_layout(program, layout, &operand->layout))
        return false;
    if (operand->buffer < 0 || operand->buffer > program->arena_index)
        return refuse("no such buffer");
    if (operand->layout.array.size == 0)
        return true;
    const sg_layout *buffer = &program->buffers[operand->buffer].layout;
    if (offset <= -MAX_EXTENT || offset >= MAX_EXTENT || offset + operand->layout.low < buffer->low ||
        offset + operand->layout.high > buffer->high)
        return refuse("an operand reaches outside its buffer");
    int needed = alignment(operand->layout.array.dtype);
    if (offset % needed != 0 || needed > alignment(buffer->array.dtype))
        return refuse("an operand is not aligned");
    operand->offset = offset;
    return true;
}

static const sg_kernel *find_kernel(const sg_library *library, PyObject *name) {
    for (const sg_kernel *const *const *family = library->families; *family; family++)
        for (const sg_kernel *const *kernel = *family; *kernel; kernel++)
            if (PyUnicode_CompareWithASCIIString(name, (*kernel)->name) == 0)
                return *kernel;
    PyErr_Format(PyExc_ValueError, "invalid program: no kernel is named %R", name);
    return NULL;
}

static bool check_kernel_step(sg_step *step) {
    static char present;
    sg_array operands[SG_MAX_OPERANDS];
    if (step->call.operand_count > SG_MAX_OPERANDS)
        return refuse("too many operands");
    for (int i = 0; i < step->call.operand_count; i++) {
        operands[i] = step->operands[i].layout.array;
        operands[i].data = step->operands[i].buffer < 0 ? NULL : &present;
        if (operands[i].rank > SG_MAX_RANK)
            return refuse("an operand has too many axes");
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
            return refuse("a callback's operand is absent");
    return (PyCallable_Check(step->callback) && step->call.integer_count == 1) ||
           refuse("a step is a kernel's name, or a function with the number of operands that it writes");
}

// Reads (kernel name or function, operands, integers, reals).
static bool read_step(sg_program *program, const sg_library *library, PyObject *description, sg_step *step) {
    PyObject *action, *operands, *integers, *reals;
    if (!is_tuple(description) || !PyArg_ParseTuple(description, "OO!O!O!", &action, &PyTuple_Type, &operands,
                                                    &PyTuple_Type, &integers, &PyTuple_Type, &reals))
        return false;
    if ((PyTuple_GET_SIZE(operands) | PyTuple_GET_SIZE(integers) | PyTuple_GET_SIZE(reals)) > INT_MAX)
        return refuse("a step is too long");
    sg_call *call = &step->call;
    call->operand_count = (int)PyTuple_GET_SIZE(operands);
    call->integer_count = (int)PyTuple_GET_SIZE(integers);
    call->real_count = (int)PyTuple_GET_SIZE(reals);
    if (!(call->integers = read_integers(program, integers)) || !(call->reals = read_reals(program, reals)) ||
        !(step->operands = reserve(program, call->operand_count, sizeof *step->operands)))
        return false;
    for (int i = 0; i < call->operand_count; i++)
        if (!read_operand(program, PyTuple_GET_ITEM(operands, i), &step->operands[i]))
            return false;
    if (PyUnicode_Check(action))
        return (step->kernel = find_kernel(library, action)) && check_kernel_step(step);
    step->callback = action;
    return check_callback_step(step);
}

static bool read_steps(sg_program *program, const sg_library *library, PyObject *steps) {
    program->first_write = program->step_count = PyTuple_GET_SIZE(steps);
    if (!(program->steps = reserve(program, program->step_count, sizeof *program->steps)))
        return false;
    int64_t elements = 0;
    for (Py_ssize_t index = 0; index < program->step_count; index++) {
        sg_step *step = &program->steps[index];
        if (!read_step(program, library, PyTuple_GET_ITEM(steps, index), step))
            return false;
        for (int i = 0; i < step->call.operand_count; i++) {
            const sg_operand *operand = &step->operands[i];
            bool written = step->kernel ? step->call.written >> i & 1 : i < step->call.integers[0];
            if (written && operand->buffer >= 0 && operand->buffer < program->first_output) {
                program->buffers[operand->buffer].written = true;
                program->first_write = sg_lesser(program->first_write, index);
            }
            elements = sg_lesser(elements + operand->layout.array.size, GIL_ELEMENTS);
        }
    }
    program->releases_gil = elements == GIL_ELEMENTS;
    return true;
}

static PyObject *new_program(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"kernels",     "inputs",     "constants", "outputs", "steps",
                            "arena_bytes", "keep_arena", "single",    NULL};
    PyObject *capsule, *inputs, *constants, *outputs, *steps;
    long long arena_bytes;
    int keep_arena, single;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO!O!O!O!Lpp", names, &capsule, &PyTuple_Type, &inputs,
                                     &PyTuple_Type, &constants, &PyTuple_Type, &outputs, &PyTuple_Type, &steps,
                                     &arena_bytes, &keep_arena, &single))
        return NULL;
    const sg_library *library = PyCapsule_GetPointer(capsule, SG_LIBRARY_CAPSULE);
    if (!library)
        return NULL;
    if (!*library->runtime)
        *library->runtime = &sg_services;
    if (single && PyTuple_GET_SIZE(outputs) != 1)
        return refuse("a single result takes one output"), NULL;
    sg_program *program = (sg_program *)type->tp_alloc(type, 0);
    if (!program)
        return NULL;
    PyObject_GC_UnTrack(program); // Reading numbers can run Python, which must not find it half built.
    program->vectorcall = sg_program_call;
    program->arena_bytes = arena_bytes;
    program->keep_arena = keep_arena || arena_bytes < SMALL_ARENA_BYTES;
    program->single = single;
    if (!(program->description = PyTuple_Pack(2, constants, steps)) ||
        !read_buffers(program, inputs, constants, outputs) || !read_steps(program, library, steps)) {
        Py_DECREF(program);
        return NULL;
    }
    PyObject_GC_Track(program);
    return (PyObject *)program;
}

static int traverse_program(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((sg_program *)self)->description);
    return 0;
}

static void free_program(PyObject *self) {
    sg_program *program = (sg_program *)self;
    PyObject_GC_UnTrack(self);
    Py_XDECREF(program->description);
    Py_XDECREF(program->arena);
    for (void **chunk = program->allocations, **next; chunk; chunk = next) {
        next = chunk[0];
        PyMem_Free(chunk);
    }
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"profile", (PyCFunction)(void (*)(void))sg_program_profile, METH_FASTCALL,
     "Run once, and return the results and the nanoseconds that each step took."},
    {0},
};

static PyMemberDef members[] = {
    {"arena_bytes", T_LONGLONG, offsetof(sg_program, arena_bytes), READONLY, "The memory that temporaries share."},
    {0},
};

PyTypeObject sg_program_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "shapegrad.backends.native._runtime.Program",
    .tp_doc = "Kernel steps over inputs, outputs and temporaries. Call it with the input arrays.",
    .tp_basicsize = sizeof(sg_program),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = new_program,
    .tp_dealloc = free_program,
    .tp_traverse = traverse_program,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(sg_program, vectorcall),
    .tp_methods = methods,
    .tp_members = members,
};
