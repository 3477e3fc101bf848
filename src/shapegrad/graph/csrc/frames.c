// Shows an observer the operands of each bytecode instruction before it runs, and lets it exchange them.
// _frames.pyi says what each function does. This is the one file that knows how CPython lays out a frame.
#define PY_SSIZE_T_CLEAN
#include <patchlevel.h>
#define IS_SUPPORTED (PY_VERSION_HEX < 0x030F0000)
#if IS_SUPPORTED
#define Py_BUILD_CORE_MODULE
#endif
#include <Python.h>
#include <stdbool.h>

#if !IS_SUPPORTED
static PyObject **nothing(void) { return NULL; }
#define SLOT(frame, index) nothing()
#define FUNCTION(frame) Py_None
#else
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#endif
#pragma GCC diagnostic pop
#define SLOT(frame, index) (&(frame)->f_frame->localsplus[index])
#endif

// `height` is how many slots are in use, or -1 where the interpreter does not say.
#if IS_SUPPORTED && PY_VERSION_HEX >= 0x030E0000
#define FUNCTION(frame) PyStackRef_AsPyObjectBorrow((frame)->f_frame->f_funcobj)
static Py_ssize_t height(PyFrameObject *frame) {
    return frame->f_frame->stackpointer ? frame->f_frame->stackpointer - SLOT(frame, 0) : -1;
}
static PyObject *peek(_PyStackRef *slot) {
    return PyStackRef_IsNull(*slot) || PyStackRef_IsTaggedInt(*slot) ? NULL : PyStackRef_AsPyObjectBorrow(*slot);
}
static void poke(_PyStackRef *slot, PyObject *value) {
    _PyStackRef old = *slot;
    *slot = PyStackRef_FromPyObjectNew(value);
    PyStackRef_CLOSE(old);
}
#else
#if PY_VERSION_HEX < 0x030C0000
#define FUNCTION(frame) ((PyObject *)(frame)->f_frame->f_func)
static Py_ssize_t height(PyFrameObject *frame) { return frame->f_frame->stacktop; }
#else
#ifndef FUNCTION
#define FUNCTION(frame) ((frame)->f_frame->f_funcobj)
#endif
static Py_ssize_t height(PyFrameObject *Py_UNUSED(frame)) { return -1; }
#endif
static PyObject *peek(PyObject **slot) { return slot ? *slot : NULL; }
static void poke(PyObject **slot, PyObject *value) { Py_SETREF(*slot, Py_NewRef(value)); }
#endif

enum { HANDLER, ARGUMENT, FIRST, COUNT, HEIGHT, FILTER, ENTRY_FIELDS }; // An entry of a code's table.
enum { ALWAYS, IF_KNOWN, IF_NOT_PLAIN };                                // Its filter.
enum { TABLE, LEVEL, IS_INHERITED, SCOPE_FIELDS };                      // How a frame is followed.
enum { MAX_OPERANDS = 4, MAX_DEPTH = 4, MAX_ITEMS = 16 };

// The one observation that may be under way. Its dicts are by address.
static struct {
    PyThreadState *thread;
    PyObject *observer, *known, *scopes, *shortcuts, *plain_types;
    Py_tracefunc outer_trace;
    PyObject *outer_tracer; // A debugger's, on Python 3.11, which has one slot for all.
} active;

static PyObject *empty; // Stands for a slot that holds no object.

static bool is_observing(void) { return active.thread == PyThreadState_Get(); }

// A fault of the observer's must not become the program's. Ctrl-C is the program's.
static int excuse(PyObject *observer) {
    if (!PyErr_ExceptionMatches(PyExc_Exception))
        return -1;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback)
        PyException_SetTraceback(error, traceback);
    PyObject *answer = PyObject_CallMethod(observer, "failed", "O", error);
    Py_XDECREF(type), Py_XDECREF(error), Py_XDECREF(traceback), Py_XDECREF(answer);
    return answer ? 0 : -1;
}

// Returns a borrowed reference, or NULL.
static PyObject *by_address(PyObject *dict, void *object) {
    PyObject *address = PyLong_FromVoidPtr(object), *found = address ? PyDict_GetItem(dict, address) : NULL;
    Py_XDECREF(address);
    return found;
}

static PyObject *field(PyObject *scope, int which) {
    return scope && PyTuple_Check(scope) && PyTuple_GET_SIZE(scope) == SCOPE_FIELDS ? PyTuple_GET_ITEM(scope, which)
                                                                                    : Py_None;
}

// Returns whether the frame has a table, or -1.
static int enter(PyFrameObject *frame) {
    PyFrameObject *caller = PyFrame_GetBack(frame);
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *observer = Py_NewRef(active.observer), *scopes = Py_NewRef(active.scopes);
    PyObject *scope = by_address(scopes, caller);
    if (field(scope, IS_INHERITED) != Py_True)
        scope = by_address(active.known, FUNCTION(frame)) ? NULL : by_address(active.shortcuts, code);
    scope = scope ? Py_NewRef(scope) : PyObject_CallMethod(observer, "enter", "OO", frame, FUNCTION(frame));
    if (!scope && excuse(observer) == 0)
        scope = Py_NewRef(Py_None);
    PyObject *address = scope ? PyLong_FromVoidPtr(frame) : NULL;
    int outcome = address && PyDict_SetItem(scopes, address, scope) == 0 ? field(scope, TABLE) != Py_None : -1;
    Py_XDECREF(address), Py_XDECREF(scope), Py_DECREF(scopes), Py_DECREF(observer);
    Py_XDECREF(caller), Py_DECREF(code);
    return outcome;
}

static bool has_plain_type(PyObject *value) { return by_address(active.plain_types, Py_TYPE(value)) != NULL; }

// Tells whether a value is nothing from outside and nothing symbolic, and holds no such thing.
static bool is_plain(PyObject *value, int depth) {
    if (!value || has_plain_type(value) || PyType_Check(value))
        return true;
    if (!PyTuple_Check(value) && (!PyList_CheckExact(value) || by_address(active.known, value)))
        return false;
    bool plain = depth < MAX_DEPTH && Py_SIZE(value) <= MAX_ITEMS;
    for (Py_ssize_t i = 0; plain && i < Py_SIZE(value); i++)
        plain = is_plain(PySequence_Fast_ITEMS(value)[i], depth + 1);
    return plain;
}

// A library's call is left alone if the function has been found harmless, or can get at nothing that counts.
static bool is_plain_call(PyFrameObject *frame, Py_ssize_t first, Py_ssize_t end) {
    first += !peek(SLOT(frame, first));
    PyObject *function = peek(SLOT(frame, first));
    if (!function || by_address(active.shortcuts, function))
        return true;
    PyObject *self = PyCFunction_Check(function) ? PyCFunction_GET_SELF(function) : NULL;
    bool plain = PyCFunction_Check(function) ? !self || PyModule_Check(self) || is_plain(self, 0)
                                             : PyType_Check(function) || Py_IS_TYPE(function, &PyMethodDescr_Type);
    while (plain && ++first < end)
        plain = is_plain(peek(SLOT(frame, first)), 0);
    return plain;
}

static int handle(PyFrameObject *frame, PyObject *observer, PyObject *const *entry) {
    Py_ssize_t first = PyLong_AsSsize_t(entry[FIRST]), count = PyLong_AsSsize_t(entry[COUNT]);
    Py_ssize_t expected = PyLong_AsSsize_t(entry[HEIGHT]);
    if (first < 0 || count < 0 || count > MAX_OPERANDS || first + count > expected ||
        (height(frame) >= 0 && height(frame) != expected))
        return PyErr_SetString(PyExc_SystemError, "the stack is not as the bytecode says"), -1;
    PyObject *arguments[3 + MAX_OPERANDS] = {observer, (PyObject *)frame, entry[ARGUMENT]}, **operands = arguments + 3;
    long filter = PyLong_AsLong(entry[FILTER]);
    bool matters = filter == ALWAYS || (filter == IF_NOT_PLAIN && count && !is_plain_call(frame, first, expected));
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *operand = peek(SLOT(frame, first + i));
        operands[i] = operand ? operand : empty;
        matters |= filter == IF_KNOWN && by_address(active.known, operands[i]) && !has_plain_type(operands[i]);
    }
    if (!matters)
        return 0;
    PyObject *others = PyObject_Vectorcall(entry[HANDLER], arguments, (size_t)(3 + count), NULL);
    if (others && PyTuple_Check(others) && PyTuple_GET_SIZE(others) == count)
        for (Py_ssize_t i = 0; i < count; i++)
            if (operands[i] != empty && PyTuple_GET_ITEM(others, i) != operands[i])
                poke(SLOT(frame, first + i), PyTuple_GET_ITEM(others, i));
    Py_XDECREF(others);
    return others ? 0 : -1;
}

static int step(PyFrameObject *frame, Py_ssize_t offset) {
    PyObject *table = field(by_address(active.scopes, frame), TABLE);
    if (!PyTuple_Check(table) || offset < 0 || offset / 2 >= PyTuple_GET_SIZE(table))
        return PyErr_Occurred() ? -1 : 0;
    PyObject *entry = PyTuple_GET_ITEM(table, offset / 2);
    if (!PyTuple_Check(entry) || PyTuple_GET_SIZE(entry) != ENTRY_FIELDS)
        return 0;
    PyObject *observer = Py_NewRef(active.observer);
    Py_INCREF(entry);
    int outcome = handle(frame, observer, PySequence_Fast_ITEMS(entry)) == 0 ? 0 : excuse(observer);
    Py_DECREF(entry), Py_DECREF(observer);
    return outcome;
}

#if PY_VERSION_HEX < 0x030C0000
static int trace(PyObject *Py_UNUSED(tracer), PyFrameObject *frame, int event, PyObject *argument) {
    if (!is_observing())
        return 0;
    if (event == PyTrace_OPCODE)
        return step(frame, PyFrame_GetLasti(frame));
    if (event == PyTrace_CALL) {
        int has_table = enter(frame);
        if (has_table < 0)
            return -1;
        frame->f_trace_opcodes = (char)has_table;
    }
    return active.outer_trace ? active.outer_trace(active.outer_tracer, frame, event, argument) : 0;
}

static void attach(PyThreadState *thread) {
    active.outer_trace = thread->c_tracefunc, active.outer_tracer = Py_XNewRef(thread->c_traceobj);
    PyEval_SetTrace(trace, active.outer_tracer);
}

static bool detach(PyThreadState *thread) {
    bool was_attached = thread->c_tracefunc == trace;
    if (was_attached)
        PyEval_SetTrace(active.outer_trace, active.outer_tracer);
    Py_CLEAR(active.outer_tracer);
    return was_attached;
}
#else
// Python registers on_enter and on_instruction with sys.monitoring.
static void attach(PyThreadState *Py_UNUSED(thread)) {}
static bool detach(PyThreadState *Py_UNUSED(thread)) { return true; }
#endif

static PyObject *on_enter(PyObject *Py_UNUSED(module), PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count)) {
    PyFrameObject *frame = is_observing() ? PyEval_GetFrame() : NULL;
    return frame && enter(frame) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *on_instruction(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    // Only the interpreter's own call, which it makes as a tracer, finds the stack as the table says.
    PyFrameObject *frame = is_observing() && active.thread->tracing && count == 2 ? PyEval_GetFrame() : NULL;
    return frame && step(frame, PyLong_AsSsize_t(args[1])) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *start(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *observer, *known, *scopes, *shortcuts, *plain_types;
    PyTypeObject *dict = &PyDict_Type;
    if (!PyArg_ParseTuple(args, "OO!O!O!O!", &observer, dict, &known, dict, &scopes, dict, &shortcuts, dict,
                          &plain_types))
        return NULL;
    if (active.thread || !IS_SUPPORTED || PyThreadState_Get()->tracing)
        Py_RETURN_FALSE;
    active.observer = Py_NewRef(observer), active.known = Py_NewRef(known), active.scopes = Py_NewRef(scopes);
    active.shortcuts = Py_NewRef(shortcuts), active.plain_types = Py_NewRef(plain_types);
    attach(active.thread = PyThreadState_Get());
    Py_RETURN_TRUE;
}

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    if (!is_observing())
        Py_RETURN_FALSE;
    bool saw_all = detach(active.thread);
    PyObject *held[] = {active.observer, active.known, active.scopes, active.shortcuts, active.plain_types};
    active.thread = NULL;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(held); i++)
        Py_DECREF(held[i]);
    return PyBool_FromLong(saw_all);
}

static PyObject *unobserved(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count, PyObject *names) {
    if (count < 1)
        return PyErr_Format(PyExc_TypeError, "expected a function and its arguments");
    PyThreadState *thread = is_observing() ? active.thread : NULL;
    if (thread)
        PyThreadState_EnterTracing(thread);
    PyObject *result = PyObject_Vectorcall(args[0], args + 1, (size_t)(count - 1), names);
    if (thread)
        PyThreadState_LeaveTracing(thread);
    return result;
}

// Being C, this leaves no frame between the caller and `super()`, `vars()` or a warning.
static PyObject *intercepted(PyObject *Py_UNUSED(module), PyObject *args, PyObject *keywords) {
    if (PyTuple_GET_SIZE(args) < 1)
        return PyErr_Format(PyExc_TypeError, "expected a function and its arguments");
    PyObject *function = PyTuple_GET_ITEM(args, 0), *given = PyTuple_GetSlice(args, 1, PyTuple_GET_SIZE(args));
    PyObject *named = keywords ? Py_NewRef(keywords) : PyDict_New(), *call = NULL, *result = NULL;
    PyThreadState *thread = PyThreadState_Get();
    PyFrameObject *frame = is_observing() && !thread->tracing ? PyEval_GetFrame() : NULL;
    if (given && named && frame) {
        PyObject *observer = Py_NewRef(active.observer);
        PyThreadState_EnterTracing(thread);
        if (!(call = PyObject_CallMethod(observer, "call", "OOOO", frame, function, given, named)))
            excuse(observer);
        PyThreadState_LeaveTracing(thread);
        Py_DECREF(observer);
    }
    PyObject *other, *other_given, *other_named;
    if (PyErr_Occurred())
        result = NULL;
    else if (!call || call == Py_None)
        result = PyObject_Call(function, given, named);
    else if (PyArg_ParseTuple(call, "OO!O!", &other, &PyTuple_Type, &other_given, &PyDict_Type, &other_named))
        result = PyObject_Call(other, other_given, other_named);
    Py_XDECREF(call), Py_XDECREF(named), Py_XDECREF(given);
    return result;
}

static PyObject *map_variables(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *function;
    PyFrameObject *frame;
    if (!PyArg_ParseTuple(args, "OO!", &function, &PyFrame_Type, &frame))
        return NULL;
    PyCodeObject *code = PyFrame_GetCode(frame);
    int count = IS_SUPPORTED ? code->co_nlocals : 0;
    Py_DECREF(code);
    for (int i = 0; i < count; i++) {
        PyObject *old = peek(SLOT(frame, i)), *new = old ? PyObject_CallOneArg(function, old) : NULL;
        if (old && !new)
            return NULL;
        if (new != old)
            poke(SLOT(frame, i), new);
        Py_XDECREF(new);
    }
    Py_RETURN_NONE;
}

static PyObject *observer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    return Py_NewRef(is_observing() ? active.observer : Py_None);
}

static PyMethodDef functions[] = {
    {"start", start, METH_VARARGS, NULL},
    {"stop", stop, METH_NOARGS, NULL},
    {"map_variables", map_variables, METH_VARARGS, NULL},
    {"observer", observer, METH_NOARGS, NULL},
    {"on_enter", (PyCFunction)(void (*)(void))on_enter, METH_FASTCALL, NULL},
    {"on_instruction", (PyCFunction)(void (*)(void))on_instruction, METH_FASTCALL, NULL},
    {"unobserved", (PyCFunction)(void (*)(void))unobserved, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"intercepted", (PyCFunction)(void (*)(void))intercepted, METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_frames", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__frames(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && (!(empty = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type)) ||
                   PyModule_AddObjectRef(module, "EMPTY", empty) < 0 ||
                   PyModule_AddObjectRef(module, "IS_SUPPORTED", IS_SUPPORTED ? Py_True : Py_False) < 0))
        Py_CLEAR(module);
    return module;
}
