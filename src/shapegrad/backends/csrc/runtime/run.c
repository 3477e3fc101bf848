// Runs a program: binds its buffers, then takes its steps without the GIL.
#include "program.h"

#include <pthread.h>
#if defined(SG_SANITIZED)
#include <sanitizer/asan_interface.h>
#endif

#include "allocator.h"
#include "float_mode.h"
#include "pool.h"

_Static_assert(sizeof(npy_intp) == sizeof(int64_t), "shapes are shared with NumPy");

enum {
    INLINE_BUFFERS = 32,
    SMALL_ARENA_BYTES = 16 * 1024,
    POLL_NANOSECONDS = 50 * 1000 * 1000, // Soon enough for a person, and rare enough that taking the GIL is free.
};

typedef struct {
    PyObject *array;
    char *data;
} binding;

typedef struct {
    sg_status status; // First, so that `poll_signals` finds the rest.
    sg_program *program;
    binding *bindings;
    PyThreadState *thread;
    sg_float_mode python_mode;
    int64_t next_poll;
} execution;

// Only the main thread polls for signals. Python would give no other thread any, and at exit it ends a daemon thread
// that asks for the GIL, while the workers still use that thread's stack.
static unsigned long main_thread;

static void become_main_thread(void) { main_thread = PyThread_get_thread_ident(); }

bool sg_find_main_thread(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    main_thread = ident ? PyLong_AsUnsignedLong(ident) : 0;
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    return !PyErr_Occurred() && (pthread_atfork(NULL, NULL, become_main_thread) == 0 || PyErr_NoMemory());
}

static void leave_python(execution *run) {
    run->thread = run->program->releases_gil ? PyEval_SaveThread() : NULL;
    run->python_mode = sg_get_float_mode();
}

static void enter_python(execution *run) {
    sg_set_float_mode(run->python_mode);
    if (run->thread)
        PyEval_RestoreThread(run->thread);
}

// SG_INTERRUPTED means that a Python exception is already set.
static void poll_signals(sg_status *status) {
    execution *run = (execution *)status;
    int64_t now = sg_nanoseconds();
    if (run->next_poll == 0)
        run->next_poll = now + POLL_NANOSECONDS;
    if (now < run->next_poll || sg_has_failed(status))
        return;
    run->next_poll = 0;
    enter_python(run);
    if (PyErr_CheckSignals() < 0)
        atomic_store(&status->error, SG_INTERRUPTED);
    leave_python(run);
}

static const char *layout_problem(PyObject *object, const sg_buffer *buffer) {
    if (!PyArray_Check(object))
        return "it is not a NumPy array";
    PyArrayObject *array = (PyArrayObject *)object;
    const sg_array *expected = &buffer->layout.array;
    PyArray_Descr *dtype = sg_dtypes[expected->dtype];
    bool is_number = PyArray_ISNUMBER(array) || PyArray_TYPE(array) == dtype->type_num; // NumPy counts no bfloat16.
    if (PyArray_DESCR(array) != dtype && !(is_number && PyArray_EquivTypes(PyArray_DESCR(array), dtype)))
        return "its dtype differs";
    if (PyArray_NDIM(array) != expected->rank)
        return "its shape differs";
    for (int axis = 0; axis < expected->rank; axis++) {
        if (PyArray_DIM(array, axis) != expected->shape[axis])
            return "its shape differs";
        if (PyArray_STRIDE(array, axis) != buffer->layout.byte_strides[axis] && expected->shape[axis] > 1 &&
            expected->size > 0)
            return "its strides differ";
    }
    if ((uintptr_t)PyArray_DATA(array) & (uintptr_t)(PyDataType_ALIGNMENT(dtype) - 1) && expected->size > 0)
        return "it is not aligned";
    return buffer->written && !PyArray_ISWRITEABLE(array) ? "it is read-only" : NULL;
}

static PyObject *take_arena(sg_program *program) {
    PyObject *arena = program->arena;
    npy_intp bytes = program->arena_bytes;
    program->arena = NULL;
    if (arena && PyArray_SIZE((PyArrayObject *)arena) >= bytes)
        return arena;
    Py_XDECREF(arena);
    if (program->shares_arena && bytes >= SMALL_ARENA_BYTES)
        return sg_take_shared_arena(bytes);
    return sg_new_array(sg_dtypes[SG_UINT8], 1, &bytes, NULL, bytes);
}

static void give_back_arena(sg_program *program, PyObject *arena) {
    if (program->arena_bytes < SMALL_ARENA_BYTES)
        Py_XSETREF(program->arena, Py_NewRef(arena));
    else if (program->shares_arena)
        sg_return_shared_arena(arena);
}

// The arena's binding follows those of the outputs, and serves all temporaries.
static const binding *binding_of(const execution *run, const sg_operand *operand) {
    return &run->bindings[sg_lesser(operand->buffer, run->program->first_temporary)];
}

static char *data_of(const execution *run, const sg_operand *operand) {
    return binding_of(run, operand)->data + run->program->buffers[operand->buffer].start + operand->offset;
}

// Inputs and constants are borrowed. On return, each other binding holds a reference or NULL.
static bool bind(sg_program *program, PyObject *const *arguments, binding *bindings) {
    static _Alignas(16) char nothing[16];
    for (Py_ssize_t i = program->first_output; i <= program->first_temporary; i++)
        bindings[i] = (binding){NULL, nothing};
    if (program->arena_bytes > 0) {
        PyObject *arena = take_arena(program);
        if (!arena)
            return false;
        bindings[program->first_temporary] = (binding){arena, PyArray_DATA((PyArrayObject *)arena)};
    }
    for (Py_ssize_t i = 0; i < program->first_temporary; i++) {
        const sg_buffer *buffer = &program->buffers[i];
        const sg_layout *layout = &buffer->layout;
        PyObject *array;
        if (i < program->first_output) {
            array = i < program->input_count ? arguments[i] : buffer->constant;
            const char *problem = layout_problem(array, buffer);
            if (problem)
                return PyErr_Format(sg_layout_error, "array %zd does not fit the program: %s", i, problem), false;
        } else {
            array =
                sg_new_array(sg_dtypes[layout->array.dtype], layout->array.rank, (const npy_intp *)layout->array.shape,
                             layout->array.size ? layout->byte_strides : NULL, layout->high);
        }
        if (!array)
            return false;
        bindings[i] = (binding){array, layout->high ? PyArray_DATA((PyArrayObject *)array) : nothing};
    }
    return true;
}

// The window keeps its buffer alive, in case the callback holds on to it. It does so through a capsule, which leaves
// Python no way to reach the arena and resize it.
static void release_owner(PyObject *capsule) { Py_DECREF(PyCapsule_GetPointer(capsule, NULL)); }

static PyObject *new_window(const execution *run, const sg_operand *operand, bool written) {
    const binding *buffer = binding_of(run, operand);
    const sg_array *array = &operand->layout.array;
    PyObject *window = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(sg_dtypes[array->dtype]),
                                            array->rank, (const npy_intp *)array->shape, operand->layout.byte_strides,
                                            data_of(run, operand), written ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!window || !buffer->array)
        return window;
    PyObject *owner = PyCapsule_New(buffer->array, NULL, release_owner);
    if (owner)
        Py_INCREF(buffer->array);
    if (!owner || PyArray_SetBaseObject((PyArrayObject *)window, owner) < 0)
        Py_CLEAR(window);
    return window;
}

// A callback gets its operands, then its integers after the first, then its reals.
static PyObject *callback_argument(const execution *run, const sg_step *step, Py_ssize_t position) {
    const sg_call *call = &step->call;
    if (position < call->operand_count)
        return new_window(run, &step->operands[position], position < call->integers[0]);
    position += 1 - call->operand_count;
    return position < call->integer_count ? PyLong_FromLongLong(call->integers[position])
                                          : PyFloat_FromDouble(call->reals[position - call->integer_count]);
}

static bool call_python(const execution *run, const sg_step *step) {
    Py_ssize_t count = (Py_ssize_t)step->call.operand_count + step->call.integer_count - 1 + step->call.real_count;
    PyObject *arguments = PyTuple_New(count);
    for (Py_ssize_t i = 0; arguments && i < count; i++) {
        PyObject *argument = callback_argument(run, step, i);
        if (argument)
            PyTuple_SET_ITEM(arguments, i, argument);
        else
            Py_CLEAR(arguments);
    }
    PyObject *result = arguments ? PyObject_Call(step->callback, arguments, NULL) : NULL;
    bool succeeded = result != NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(result);
    return succeeded;
}

// Temporaries lie side by side, so AddressSanitizer must be told which of them a step may touch. NULL allows all.
static void fence_arena(const execution *run, const sg_step *step) {
#if defined(SG_SANITIZED)
    char *arena = run->bindings[run->program->first_temporary].data;
    (step ? __asan_poison_memory_region : __asan_unpoison_memory_region)(arena, (size_t)run->program->arena_bytes);
    for (int i = 0; step && i < step->call.operand_count; i++) {
        const sg_operand *operand = &step->operands[i];
        if (operand->buffer >= run->program->first_temporary)
            __asan_unpoison_memory_region(data_of(run, operand) + operand->layout.low,
                                          (size_t)(operand->layout.high - operand->layout.low));
    }
#else
    (void)run, (void)step;
#endif
}

static void take_step(execution *run, const sg_step *step) {
    if (!step->kernel) {
        enter_python(run);
        if (!call_python(run, step))
            atomic_store(&run->status.error, SG_INTERRUPTED);
        leave_python(run);
        return;
    }
    sg_array operands[SG_MAX_OPERANDS];
    for (int i = 0; i < step->call.operand_count; i++) {
        const sg_operand *operand = &step->operands[i];
        operands[i] = operand->layout.array;
        if (operand->buffer >= 0)
            operands[i].data = data_of(run, operand);
    }
    sg_call call = step->call;
    call.operands = operands;
    call.status = &run->status;
    sg_use_kernel_mode(call.precision);
    fence_arena(run, step);
    step->kernel->run(&call);
    fence_arena(run, NULL);
}

static bool take_steps(sg_program *program, binding *bindings, int64_t *nanoseconds) {
    execution run; // Not zeroed: the message is long, and a tiny program's call is short.
    atomic_init(&run.status.error, SG_OK);
    run.program = program, run.bindings = bindings, run.next_poll = 0;
    Py_ssize_t polled_steps = PyThread_get_thread_ident() == main_thread ? program->first_write : 0;
    leave_python(&run);
    for (Py_ssize_t index = 0; index < program->step_count && !sg_has_failed(&run.status); index++) {
        run.status.poll = index < polled_steps ? poll_signals : NULL;
        int64_t start = nanoseconds ? sg_nanoseconds() : 0;
        take_step(&run, &program->steps[index]);
        if (nanoseconds)
            nanoseconds[index] = sg_nanoseconds() - start;
    }
    enter_python(&run);
    sg_error error = atomic_load(&run.status.error);
    if (error != SG_OK && error != SG_INTERRUPTED)
        PyErr_SetString(error == SG_INDEX_ERROR    ? sg_bounds_error
                        : error == SG_LINALG_ERROR ? sg_linalg_error
                        : error == SG_VALUE_ERROR  ? PyExc_ValueError
                                                   : PyExc_MemoryError,
                        run.status.message);
    return error == SG_OK;
}

static PyObject *collect_results(const sg_program *program, const binding *outputs) {
    if (program->single)
        return Py_NewRef(outputs[0].array);
    PyObject *results = PyTuple_New(program->first_temporary - program->first_output);
    for (Py_ssize_t i = 0; results && i < PyTuple_GET_SIZE(results); i++)
        PyTuple_SET_ITEM(results, i, Py_NewRef(outputs[i].array));
    return results;
}

static PyObject *run_program(sg_program *program, PyObject *const *arguments, Py_ssize_t count, int64_t *nanoseconds) {
    if (count != program->input_count)
        return PyErr_Format(PyExc_TypeError, "the program takes %zd arrays, not %zd", program->input_count, count);
    binding nearby[INLINE_BUFFERS];
    binding *bindings =
        program->first_temporary < INLINE_BUFFERS ? nearby : PyMem_New(binding, program->first_temporary + 1);
    if (!bindings)
        return PyErr_NoMemory();
    PyObject *results = NULL;
    program->runs++;
    if (bind(program, arguments, bindings) && (sg_pool_prepare_thread() || PyErr_NoMemory()) &&
        take_steps(program, bindings, nanoseconds))
        results = collect_results(program, bindings + program->first_output);
    if (bindings[program->first_temporary].array)
        give_back_arena(program, bindings[program->first_temporary].array);
    for (Py_ssize_t i = program->first_output; i <= program->first_temporary; i++)
        Py_XDECREF(bindings[i].array);
    if (bindings != nearby)
        PyMem_Free(bindings);
    program->runs--;
    return results;
}

// A program takes new numbers in place, unless it is running with others.
static PyObject *resize_and_run(sg_program *program, PyObject *const *arguments, Py_ssize_t count,
                                int64_t *nanoseconds) {
    if (!program->takes_numbers)
        return run_program(program, arguments, count, nanoseconds);
    if (count == 0)
        return PyErr_Format(PyExc_TypeError, "the program takes its numbers first");
    PyObject *numbers = *arguments++;
    if (numbers != program->numbers && program->runs > 0) {
        PyObject *twin = sg_program_at((PyObject *)program, numbers);
        PyObject *results = twin ? run_program((sg_program *)twin, arguments, count - 1, nanoseconds) : NULL;
        Py_XDECREF(twin);
        return results;
    }
    if (numbers != program->numbers) {
        PyObject *earlier = Py_XNewRef(program->numbers); // Freeing these could run Python, so that waits.
        bool fits = sg_check_program(program, numbers, false);
        PyObject *results = fits ? run_program(program, arguments, count - 1, nanoseconds) : NULL;
        Py_XDECREF(earlier);
        return results;
    }
    return run_program(program, arguments, count - 1, nanoseconds);
}

PyObject *sg_program_call(PyObject *self, PyObject *const *arguments, size_t flags, PyObject *keywords) {
    if (keywords && PyTuple_GET_SIZE(keywords) > 0)
        return PyErr_Format(PyExc_TypeError, "a program takes its arrays by position");
    return resize_and_run((sg_program *)self, arguments, PyVectorcall_NARGS(flags), NULL);
}

PyObject *sg_program_profile(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    sg_program *program = (sg_program *)self;
    npy_intp steps = program->step_count;
    PyArrayObject *times = (PyArrayObject *)PyArray_ZEROS(1, &steps, NPY_INT64, false);
    PyObject *results = times ? resize_and_run(program, arguments, count, PyArray_DATA(times)) : NULL;
    PyObject *list = results ? PyArray_ToList(times) : NULL;
    PyObject *pair = list ? PyTuple_Pack(2, results, list) : NULL;
    Py_XDECREF(list);
    Py_XDECREF(results);
    Py_XDECREF(times);
    return pair;
}
