/* Notices PyTorch's spelling of a call, without a Python frame on the path of calls that succeed.
 *
 * spelling.py words the messages, and _spelling.pyi says what each name does. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <opcode.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
    PyObject ob_base;
    PyObject *function, *recover, *reduce, *weak_references;
    vectorcallfunc call;
} Hinted;

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

/* Hands the pending error to `recover`, with the values of all arguments and the names of the last ones. */
static PyObject *hand_over(Hinted *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    PyObject *kind, *error, *traceback, *result = NULL;
    PyErr_Fetch(&kind, &error, &traceback);
    PyErr_NormalizeException(&kind, &error, &traceback);
    PyObject *values = tuple_of(args, count + (keywords ? PyTuple_GET_SIZE(keywords) : 0));
    if (values && PyException_SetTraceback(error, traceback ? traceback : Py_None) == 0)
        result = PyObject_CallFunctionObjArgs(self->recover, self->function, error, values, keywords, NULL);
    if (result == error) { /* It stands as it is. */
        Py_CLEAR(result);
        PyErr_Restore(Py_NewRef(kind), Py_NewRef(error), Py_XNewRef(traceback));
    }
    Py_XDECREF(values);
    Py_XDECREF(traceback);
    Py_DECREF(error);
    Py_DECREF(kind);
    return result;
}

static PyObject *hinted_call(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords) {
    PyObject *result = PyObject_Vectorcall(((Hinted *)self)->function, args, count, keywords);
    if (result || !PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_RecursionError))
        return result;
    return hand_over((Hinted *)self, args, PyVectorcall_NARGS(count), keywords);
}

static PyObject *hinted_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *function, *recover, *reduce;
    if (!PyArg_ParseTuple(args, "O!OO", &PyFunction_Type, &function, &recover, &reduce))
        return NULL;
    Hinted *self = (Hinted *)type->tp_alloc(type, 0);
    if (self) {
        self->function = Py_NewRef(function);
        self->recover = Py_NewRef(recover);
        self->reduce = Py_NewRef(reduce);
        self->call = hinted_call;
    }
    return (PyObject *)self;
}

static int hinted_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Hinted *)self)->function);
    Py_VISIT(((Hinted *)self)->recover);
    Py_VISIT(((Hinted *)self)->reduce);
    return 0;
}

static void hinted_dealloc(PyObject *object) {
    Hinted *self = (Hinted *)object;
    PyObject_GC_UnTrack(object);
    if (self->weak_references)
        PyObject_ClearWeakRefs(object);
    Py_DECREF(self->function);
    Py_DECREF(self->recover);
    Py_DECREF(self->reduce);
    Py_TYPE(object)->tp_free(object);
}

static PyObject *hinted_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type)) {
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* All else, even `__class__`, is the function's, so that `inspect` and `help` see no difference. */
static PyObject *hinted_getattr(PyObject *self, PyObject *name) {
    static const char *const own[] = {"__call__", "__get__", "__reduce_ex__"};
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        if (PyUnicode_CompareWithASCIIString(name, own[i]) == 0)
            return PyObject_GenericGetAttr(self, name);
    PyObject *function = ((Hinted *)self)->function;
    return PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0 ? Py_NewRef(function)
                                                                      : PyObject_GetAttr(function, name);
}

static int hinted_setattr(PyObject *self, PyObject *name, PyObject *value) {
    return PyObject_SetAttr(((Hinted *)self)->function, name, value);
}

static PyObject *hinted_repr(PyObject *self) { return PyObject_Repr(((Hinted *)self)->function); }

static Py_hash_t hinted_hash(PyObject *self) { return PyObject_Hash(((Hinted *)self)->function); }

static PyObject *hinted_compare(PyObject *self, PyObject *other, int operation) {
    return PyObject_RichCompare(((Hinted *)self)->function, other, operation);
}

/* `help` reads this past `hinted_getattr`. */
static PyObject *hinted_doc(PyObject *self, void *Py_UNUSED(closure)) {
    return PyObject_GetAttrString(((Hinted *)self)->function, "__doc__");
}

static PyObject *hinted_reduce(PyObject *self, PyObject *Py_UNUSED(protocol)) {
    return PyObject_CallOneArg(((Hinted *)self)->reduce, self);
}

static PyMethodDef hinted_methods[] = {{"__reduce_ex__", hinted_reduce, METH_O, NULL}, {0}};

static PyGetSetDef hinted_properties[] = {{"__doc__", hinted_doc, NULL, NULL, NULL}, {0}};

static PyTypeObject hinted_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shapegrad.core._spelling.Hinted",
    .tp_basicsize = sizeof(Hinted),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = hinted_new,
    .tp_dealloc = hinted_dealloc,
    .tp_traverse = hinted_traverse,
    .tp_weaklistoffset = offsetof(Hinted, weak_references),
    .tp_vectorcall_offset = offsetof(Hinted, call),
    .tp_call = PyVectorcall_Call,
    .tp_descr_get = hinted_bind,
    .tp_getattro = hinted_getattr,
    .tp_setattro = hinted_setattr,
    .tp_repr = hinted_repr,
    .tp_hash = hinted_hash,
    .tp_richcompare = hinted_compare,
    .tp_getset = hinted_properties,
    .tp_methods = hinted_methods,
};

/* Whether the running instruction loads an attribute in order to call it. Returns -1 on an error. */
static int is_loading_method(void) {
    PyFrameObject *frame = PyEval_GetFrame();
    int offset = frame ? PyFrame_GetLasti(frame) : -1;
    if (offset < 0)
        return 0;
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *bytes = PyCode_GetCode(code);
    Py_DECREF(code);
    if (!bytes)
        return -1;
    const unsigned char *instruction = (const unsigned char *)PyBytes_AS_STRING(bytes) + offset;
#if PY_VERSION_HEX >= 0x030C0000
    bool loads_method = instruction[0] == LOAD_ATTR && instruction[1] & 1;
#else
    bool loads_method = instruction[0] == LOAD_METHOD;
#endif
    Py_DECREF(bytes);
    return loads_method;
}

static PyObject *get_uncalled(PyObject *getter_and_message, PyObject *instance) {
    int called = is_loading_method();
    if (called > 0)
        PyErr_SetObject(PyExc_TypeError, PyTuple_GET_ITEM(getter_and_message, 1));
    return called ? NULL : PyObject_CallOneArg(PyTuple_GET_ITEM(getter_and_message, 0), instance);
}

static PyObject *uncalled(PyObject *Py_UNUSED(module), PyObject *args) {
    static PyMethodDef definition = {"get", get_uncalled, METH_O, NULL};
    PyObject *getter, *message;
    return PyArg_ParseTuple(args, "OU", &getter, &message) ? PyCFunction_New(&definition, args) : NULL;
}

static PyMethodDef functions[] = {{"uncalled", uncalled, METH_VARARGS, NULL}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_spelling", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__spelling(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &hinted_type) < 0)
        Py_CLEAR(module);
    return module;
}
