// Turns Python's description of a program into C's. Wherever that has a number, `(index,)` stands for one that varies.
#include "program.h"

#include <structmember.h>

#include "allocator.h"
#include "pool.h"

enum { KERNELS, INPUTS, CONSTANTS, OUTPUTS, TEMPORARIES, STEPS }; // The parts of a description.
enum { CHUNK_BYTES = 2048 };

typedef struct {
    sg_program *program;
    char *free; // What is left of the latest chunk.
    size_t free_bytes;
} reader;

typedef struct {
    const sg_library *float32, *float64;
} libraries;

// Zeroed memory that lives as long as the program.
static void *reserve(reader *reader, Py_ssize_t count, size_t size) {
    size_t bytes = ((size_t)count * size + 7) / 8 * 8;
    if (!reader->free || bytes > reader->free_bytes) {
        reader->free_bytes = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
        void **chunk = PyMem_Calloc(1, sizeof *chunk + reader->free_bytes);
        if (!chunk)
            return PyErr_NoMemory();
        *chunk = reader->program->allocations;
        reader->program->allocations = chunk;
        reader->free = (char *)(chunk + 1);
    }
    reader->free += bytes, reader->free_bytes -= bytes;
    return reader->free - bytes;
}

// Returns the items of a tuple. A `count` that is not negative says how many there must be.
static PyObject **items_of(PyObject *tuple, Py_ssize_t count) {
    if (!PyTuple_Check(tuple) || (count >= 0 && PyTuple_GET_SIZE(tuple) != count) || PyTuple_GET_SIZE(tuple) > INT_MAX)
        return sg_refuse("expected a tuple of another length"), NULL;
    return PySequence_Fast_ITEMS(tuple);
}

static bool read_number(reader *reader, PyObject *number, void *place, bool is_real) {
    if (PyTuple_Check(number)) {
        PyObject **index = items_of(number, 1);
        sg_patch *patch = index ? reserve(reader, 1, sizeof *patch) : NULL;
        if (!patch)
            return false;
        *patch = (sg_patch){reader->program->patches, place, PyLong_AsSsize_t(*index), is_real};
        reader->program->patches = patch;
        return patch->index != -1 || !PyErr_Occurred();
    }
    if (is_real)
        return (*(double *)place = PyFloat_AsDouble(number)) != -1 || !PyErr_Occurred();
    int overflow;
    *(int64_t *)place = PyLong_AsLongLongAndOverflow(number, &overflow);
    if (overflow)
        PyErr_Format(PyExc_MemoryError, "a size of %R is too large", number);
    return *(int64_t *)place != -1 || !PyErr_Occurred();
}

// Returns doubles if `is_real`, or else integers, which take as much room.
static void *read_numbers(reader *reader, PyObject *tuple, bool is_real) {
    PyObject **numbers = items_of(tuple, -1);
    int64_t *values = numbers ? reserve(reader, PyTuple_GET_SIZE(tuple), sizeof *values) : NULL;
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(tuple); i++)
        if (!read_number(reader, numbers[i], &values[i], is_real))
            return NULL;
    return values;
}

// Reads (dtype name, shape, strides in elements).
static bool read_layout(reader *reader, PyObject *description, sg_layout *layout) {
    PyObject **parts = items_of(description, 3);
    const char *name = parts ? PyUnicode_AsUTF8(parts[0]) : NULL;
    sg_array *array = &layout->array;
    if (!name || !(array->shape = read_numbers(reader, parts[1], false)) ||
        !(layout->given_strides = read_numbers(reader, parts[2], false)))
        return false;
    while (strcmp(name, sg_dtype_names[array->dtype]) != 0)
        if (++array->dtype == SG_DTYPE_COUNT)
            return sg_refuse("unknown dtype");
    if (!sg_dtypes[array->dtype] && !PyArray_DescrConverter(parts[0], &sg_dtypes[array->dtype]))
        return false;
    array->rank = (int)PyTuple_GET_SIZE(parts[1]);
    if (array->rank > NPY_MAXDIMS || PyTuple_GET_SIZE(parts[2]) != array->rank)
        return sg_refuse("too many axes, or not one stride for each");
    return (array->strides = reserve(reader, array->rank, sizeof *array->strides)) &&
           (layout->byte_strides = reserve(reader, array->rank, sizeof *layout->byte_strides));
}

// Reads a layout, or for a constant (array, layout), or for a temporary its bytes.
static bool read_buffer(reader *reader, int kind, PyObject *description, sg_buffer *buffer) {
    if (kind == TEMPORARIES) {
        buffer->layout.array.dtype = SG_COMPLEX128;
        buffer->first_step = -1;
        return read_number(reader, description, &buffer->layout.high, false);
    }
    if (kind == CONSTANTS) {
        PyObject **pair = items_of(description, 2);
        if (!pair || !PyArray_Check(pair[0]))
            return pair && sg_refuse("a constant is no ndarray");
        buffer->constant = pair[0], description = pair[1];
    }
    return read_layout(reader, description, &buffer->layout);
}

static bool read_buffers(reader *reader, PyObject *const *parts) {
    sg_program *program = reader->program;
    program->input_count = PyTuple_GET_SIZE(parts[INPUTS]);
    program->first_output = program->input_count + PyTuple_GET_SIZE(parts[CONSTANTS]);
    program->first_temporary = program->first_output + PyTuple_GET_SIZE(parts[OUTPUTS]);
    Py_ssize_t temporaries = PyTuple_GET_SIZE(parts[TEMPORARIES]);
    program->buffer_count = program->first_temporary + temporaries;
    sg_buffer *buffer = program->buffers = reserve(reader, program->buffer_count, sizeof *buffer);
    if (!buffer || !(program->births = reserve(reader, temporaries, sizeof *program->births)) ||
        !(program->blocks = reserve(reader, temporaries + 1, sizeof *program->blocks)))
        return false;
    for (int kind = INPUTS; kind <= TEMPORARIES; kind++)
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parts[kind]); i++, buffer++) {
            const sg_patch *earlier = program->patches;
            if (!read_buffer(reader, kind, PyTuple_GET_ITEM(parts[kind], i), buffer))
                return false;
            buffer->varies = program->patches != earlier;
        }
    return true;
}

// Reads None, or (buffer, offset in bytes, layout).
static bool read_operand(reader *reader, PyObject *description, sg_operand *operand) {
    operand->buffer = -1;
    if (description == Py_None)
        return true;
    const sg_patch *earlier = reader->program->patches;
    PyObject **parts = items_of(description, 3);
    if (!parts || ((operand->buffer = PyLong_AsSsize_t(parts[0])) == -1 && PyErr_Occurred()) ||
        !read_number(reader, parts[1], &operand->offset, false) || !read_layout(reader, parts[2], &operand->layout))
        return false;
    operand->varies = reader->program->patches != earlier;
    return (0 <= operand->buffer && operand->buffer < reader->program->buffer_count) || sg_refuse("no such buffer");
}

// A kernel's name, such as "softmax", stands for its float32 build, and "softmax.float64" for the other.
static bool find_kernel(const libraries *from, PyObject *name, sg_step *step) {
    const char *text = PyUnicode_AsUTF8(name);
    if (!text)
        return false;
    size_t length = strcspn(text, ".");
    bool is_double = strcmp(text + length, ".float64") == 0;
    step->call.precision = is_double ? SG_FLOAT64 : SG_FLOAT32;
    for (const sg_kernel *const *const *family = (is_double ? from->float64 : from->float32)->families; *family;
         family++)
        for (const sg_kernel *const *kernel = *family; *kernel; kernel++)
            if (strncmp(text, (*kernel)->name, length) == 0 && !(*kernel)->name[length] && (is_double || !text[length]))
                return step->kernel = *kernel, true;
    PyErr_Format(PyExc_ValueError, "invalid program: no kernel is named %R", name);
    return false;
}

// Reads (kernel name or function, operands, integers, reals).
static bool read_step(reader *reader, const libraries *kernels, PyObject *description, sg_step *step) {
    const sg_patch *earlier = reader->program->patches;
    PyObject **parts = items_of(description, 4), **operands = parts ? items_of(parts[1], -1) : NULL;
    sg_call *call = &step->call;
    if (!operands || !(call->integers = read_numbers(reader, parts[2], false)) ||
        !(call->reals = read_numbers(reader, parts[3], true)))
        return false;
    call->operand_count = (int)PyTuple_GET_SIZE(parts[1]);
    call->integer_count = (int)PyTuple_GET_SIZE(parts[2]);
    call->real_count = (int)PyTuple_GET_SIZE(parts[3]);
    if (!(step->operands = reserve(reader, call->operand_count, sizeof *step->operands)))
        return false;
    for (int i = 0; i < call->operand_count; i++)
        if (!read_operand(reader, operands[i], &step->operands[i]))
            return false;
    step->varies = reader->program->patches != earlier;
    if (PyUnicode_Check(parts[0]))
        return find_kernel(kernels, parts[0], step);
    step->callback = parts[0];
    return true;
}

static bool read_steps(reader *reader, const libraries *kernels, PyObject *steps) {
    sg_program *program = reader->program;
    program->first_write = program->step_count = PyTuple_GET_SIZE(steps);
    if (!(program->steps = reserve(reader, program->step_count, sizeof *program->steps)))
        return false;
    for (Py_ssize_t index = 0; index < program->step_count; index++) {
        sg_step *step = &program->steps[index];
        if (!read_step(reader, kernels, PyTuple_GET_ITEM(steps, index), step))
            return false;
        for (int i = 0; i < step->call.operand_count; i++) {
            if (step->operands[i].buffer < program->first_temporary)
                continue;
            sg_buffer *temporary = &program->buffers[step->operands[i].buffer];
            temporary->first_step = temporary->first_step < 0 ? index : temporary->first_step;
            temporary->last_step = index;
        }
    }
    return true;
}

static const sg_library *open_library(PyObject *capsule) {
    const sg_library *library = PyCapsule_GetPointer(capsule, SG_LIBRARY_CAPSULE);
    if (library && !*library->runtime)
        *library->runtime = &sg_services;
    return library;
}

static sg_program *build(PyObject *description, PyObject *numbers, bool shares_arena, bool single) {
    PyObject **parts = PySequence_Fast_ITEMS(description);
    PyObject **capsules = items_of(parts[KERNELS], 2);
    libraries kernels;
    if (!capsules || !(kernels.float32 = open_library(capsules[0])) || !(kernels.float64 = open_library(capsules[1])))
        return NULL;
    if (single && PyTuple_GET_SIZE(parts[OUTPUTS]) != 1)
        return sg_refuse("a single result takes one output"), NULL;
    sg_program *program = (sg_program *)sg_program_type.tp_alloc(&sg_program_type, 0);
    if (!program)
        return NULL;
    PyObject_GC_UnTrack(program); // Reading numbers can run Python, which must not find it half built.
    program->vectorcall = sg_program_call;
    program->description = Py_NewRef(description);
    program->single = single;
    if ((program->shares_arena = shares_arena))
        sg_count_arena_users(1);
    reader reader = {.program = program};
    if (!read_buffers(&reader, parts) || !read_steps(&reader, &kernels, parts[STEPS]) ||
        !sg_check_program(program, numbers, true)) {
        Py_DECREF(program);
        return NULL;
    }
    PyObject_GC_Track(program);
    return program;
}

static PyObject *new_program(PyTypeObject *Py_UNUSED(type), PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"kernels", "inputs",  "constants",    "outputs", "temporaries",
                            "steps",   "numbers", "shares_arena", "single",  NULL};
    PyObject *kernels, *inputs, *constants, *outputs, *temporaries, *steps, *numbers;
    int shares_arena, single;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OO!O!O!O!O!O!pp", names, &kernels, &PyTuple_Type, &inputs,
                                     &PyTuple_Type, &constants, &PyTuple_Type, &outputs, &PyTuple_Type, &temporaries,
                                     &PyTuple_Type, &steps, &PyTuple_Type, &numbers, &shares_arena, &single))
        return NULL;
    PyObject *description = PyTuple_Pack(6, kernels, inputs, constants, outputs, temporaries, steps);
    sg_program *program = description ? build(description, numbers, shares_arena, single) : NULL;
    Py_XDECREF(description);
    if (program)
        program->takes_numbers = PyTuple_GET_SIZE(numbers) > 0;
    return (PyObject *)program;
}

PyObject *sg_program_at(PyObject *self, PyObject *numbers) {
    const sg_program *program = (sg_program *)self;
    return (PyObject *)build(program->description, numbers, program->shares_arena, program->single);
}

static int traverse_program(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((sg_program *)self)->description);
    Py_VISIT(((sg_program *)self)->numbers);
    return 0;
}

static void free_program(PyObject *self) {
    sg_program *program = (sg_program *)self;
    PyObject_GC_UnTrack(self);
    Py_XDECREF(program->description);
    Py_XDECREF(program->numbers);
    Py_XDECREF(program->arena);
    if (program->shares_arena)
        sg_count_arena_users(-1);
    for (void **chunk = program->allocations, **next; chunk; chunk = next) {
        next = chunk[0];
        PyMem_Free(chunk);
    }
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"at", sg_program_at, METH_O, "Return a program that has these numbers for good, and takes only arrays."},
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
    .tp_doc = "Kernel steps over inputs, outputs and temporaries. Call it with its numbers, if any, and its inputs.",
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
