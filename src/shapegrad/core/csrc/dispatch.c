/* The path that every eager op takes: find the cached plan, run its kernel, wrap and record the result.
 *
 * All that is rare stays in Python, as methods of the subclass in primitive.py: making a plan (_prepare), in-place
 * writes (_before), and views, mirrors and observers (_after). */
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <structmember.h>

/* The fields of the named tuples Plan and Mode. */
enum { PLAN_KERNEL, PLAN_OPERATION, PLAN_SAVES_INPUTS, PLAN_SAVES_OUTPUT, PLAN_WRITES, PLAN_ALIASES, PLAN_FIELDS };
enum { MODE_RECORDING, MODE_BACKEND, MODE_OBSERVERS, MODE_FIELDS };
enum { DATA, NODE, GRAD, WINDOW, TENSOR_SLOTS };

/* What bind() was given. */
static struct {
    PyTypeObject *tensor;
    PyObject *node, *leaf, *edge_of, *mode;
    Py_ssize_t offsets[TENSOR_SLOTS];
} python;

static PyObject *prepare_name, *before_name, *after_name, *data_name;

typedef struct {
    PyObject ob_base;
    PyObject *plans;
} Dispatcher;

static PyObject **slot(PyObject *tensor, int which) { return (PyObject **)((char *)tensor + python.offsets[which]); }

static int is_tensor(PyObject *value) { return PyObject_TypeCheck(value, python.tensor); }

/* Returns a borrowed reference. A hollow tensor has no array, and its property raises the reason. */
static PyArrayObject *array_of(PyObject *tensor) {
    PyObject *data = is_tensor(tensor) ? *slot(tensor, DATA) : NULL;
    if (data && PyArray_Check(data))
        return (PyArrayObject *)data;
    Py_XDECREF(PyObject_GetAttr(tensor, data_name));
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_TypeError, "this tensor holds no array");
    return NULL;
}

static PyObject *wrap(PyObject *array) {
    PyObject *tensor = python.tensor->tp_alloc(python.tensor, 0);
    if (!tensor)
        return NULL;
    for (int which = 0; which < TENSOR_SLOTS; which++)
        *slot(tensor, which) = Py_NewRef(which == DATA ? array : Py_None);
    return tensor;
}

/* Each input's layout, or a scalar's type, and the type of each argument, since 1 == 1.0 == True. */
static PyObject *describe(PyObject *inputs, PyObject *arguments) {
    Py_ssize_t count = PyTuple_GET_SIZE(inputs), words = count + PyDict_GET_SIZE(arguments);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!is_tensor(PyTuple_GET_ITEM(inputs, i)))
            continue;
        PyArrayObject *array = array_of(PyTuple_GET_ITEM(inputs, i));
        if (!array)
            return NULL;
        words += 2 * PyArray_NDIM(array);
    }
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, words * (Py_ssize_t)sizeof(npy_intp));
    if (!bytes)
        return NULL;
    npy_intp *word = (npy_intp *)(void *)PyBytes_AS_STRING(bytes);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *input = PyTuple_GET_ITEM(inputs, i);
        if (!is_tensor(input)) {
            *word++ = (npy_intp)Py_TYPE(input);
            continue;
        }
        PyArrayObject *array = (PyArrayObject *)*slot(input, DATA);
        /* Odd, unlike a type's address. */
        *word++ = 1 | !!PyArray_ISALIGNED(array) << 1 | !!PyArray_ISWRITEABLE(array) << 2 | PyArray_NDIM(array) << 3 |
                  (npy_intp)PyArray_TYPE(array) << 10;
        for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
            *word++ = PyArray_DIM(array, axis);
            *word++ = PyArray_STRIDE(array, axis);
        }
    }
    PyObject *value;
    for (Py_ssize_t place = 0; PyDict_Next(arguments, &place, NULL, &value);)
        *word++ = (npy_intp)Py_TYPE(value);
    return bytes;
}

static PyObject *find_plan(Dispatcher *self, PyObject *inputs, PyObject *arguments, PyObject *backend) {
    PyObject *key = PyTuple_New(2 + 2 * PyDict_GET_SIZE(arguments));
    PyObject *layouts = key ? describe(inputs, arguments) : NULL;
    if (!layouts) {
        Py_XDECREF(key);
        return NULL;
    }
    Py_ssize_t filled = 0;
    PyTuple_SET_ITEM(key, filled++, layouts);
    PyTuple_SET_ITEM(key, filled++, Py_NewRef(backend));
    PyObject *name, *value;
    for (Py_ssize_t place = 0; PyDict_Next(arguments, &place, &name, &value);) {
        PyTuple_SET_ITEM(key, filled++, Py_NewRef(name));
        PyTuple_SET_ITEM(key, filled++, Py_NewRef(value));
    }
    PyObject *plan = Py_XNewRef(PyDict_GetItemWithError(self->plans, key));
    if (!plan && (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception))) {
        PyErr_Clear(); /* an argument that cannot be hashed: _prepare says which */
        plan = PyObject_CallMethodObjArgs((PyObject *)self, prepare_name, key, inputs, arguments, backend, NULL);
    }
    Py_DECREF(key);
    return plan;
}

/* A conversion is None, the dtype for a Python scalar, or a function. */
static PyObject *convert(PyObject *input, PyObject *conversion) {
    if (conversion == Py_None)
        return Py_NewRef(input);
    if (!PyArray_DescrCheck(conversion))
        return PyObject_CallOneArg(conversion, input);
    PyObject *array = PyArray_FromAny(input, (PyArray_Descr *)Py_NewRef(conversion), 0, 0, NPY_ARRAY_FORCECAST, NULL);
    PyObject *tensor = array ? wrap(array) : NULL;
    Py_XDECREF(array);
    return tensor;
}

static PyObject *map(PyObject *(*function)(PyObject *), PyObject *tuple) {
    PyObject *mapped = PyTuple_New(PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t i = 0; mapped && i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = function(PyTuple_GET_ITEM(tuple, i));
        if (item)
            PyTuple_SET_ITEM(mapped, i, item);
        else
            Py_CLEAR(mapped);
    }
    return mapped;
}

static PyObject *unwrap(PyObject *tensor) { return Py_XNewRef((PyObject *)array_of(tensor)); }

static PyObject *edge_of(PyObject *tensor) {
    PyObject *node = *slot(tensor, NODE);
    if (!node || *slot(tensor, WINDOW) != Py_None)
        return PyObject_CallOneArg(python.edge_of, tensor);
    return Py_NewRef(node == python.leaf ? tensor : node);
}

/* Gives the first result a node, if any input has a gradient to receive. */
static int record(PyObject *plan, PyObject *inputs, PyObject *arrays, PyObject *results) {
    PyObject *parents = map(edge_of, inputs);
    if (!parents)
        return -1;
    int tracked = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parents); i++)
        tracked |= PyTuple_GET_ITEM(parents, i) != Py_None;
    if (!tracked || PyTuple_GET_SIZE(results) == 0) {
        Py_DECREF(parents);
        return 0;
    }
    PyObject *output = PyTuple_GET_ITEM(results, 0);
    PyObject *residuals = PyTuple_GetSlice(results, 1, PyTuple_GET_SIZE(results));
    PyObject *fields[] = {
        PyTuple_GET_ITEM(plan, PLAN_OPERATION),
        parents,
        PyTuple_GET_ITEM(plan, PLAN_SAVES_INPUTS) == Py_True ? inputs : Py_None,
        PyTuple_GET_ITEM(plan, PLAN_SAVES_OUTPUT) == Py_True ? *slot(output, DATA) : Py_None,
        residuals,
        PyTuple_GET_ITEM(plan, PLAN_SAVES_INPUTS) == Py_True ? arrays : Py_None,
    };
    PyObject *node = residuals ? PyObject_Vectorcall(python.node, fields, Py_ARRAY_LENGTH(fields), NULL) : NULL;
    Py_DECREF(parents);
    Py_XDECREF(residuals);
    if (!node)
        return -1;
    Py_XSETREF(*slot(output, NODE), node);
    return 0;
}

static PyObject *run_kernel(PyObject *kernel, PyObject *arrays) {
    PyObject *made = PyObject_Call(kernel, arrays, NULL);
    if (made && !PyTuple_Check(made))
        Py_SETREF(made, PyTuple_Pack(1, made));
    PyObject *results = made ? map(wrap, made) : NULL;
    Py_XDECREF(made);
    return results;
}

static int notify(Dispatcher *self, PyObject *method, PyObject *inputs, PyObject *arguments, PyObject *more) {
    PyObject *answer = PyObject_CallMethodObjArgs((PyObject *)self, method, inputs, arguments, more, NULL);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static PyObject *run(Dispatcher *self, PyObject *plan, PyObject *inputs, PyObject *arguments, PyObject *mode) {
    PyObject *writes = PyTuple_GET_ITEM(plan, PLAN_WRITES);
    if (writes != Py_None && notify(self, before_name, inputs, arguments, writes) < 0)
        return NULL;
    PyObject *arrays = map(unwrap, inputs);
    PyObject *results = arrays ? run_kernel(PyTuple_GET_ITEM(plan, PLAN_KERNEL), arrays) : NULL;
    if (!results) {
        Py_XDECREF(arrays);
        return NULL;
    }
    int records =
        PyTuple_GET_ITEM(mode, MODE_RECORDING) == Py_True && PyTuple_GET_ITEM(plan, PLAN_OPERATION) != Py_None;
    int more =
        PyTuple_GET_ITEM(plan, PLAN_ALIASES) == Py_True || PyObject_IsTrue(PyTuple_GET_ITEM(mode, MODE_OBSERVERS));
    if ((records && record(plan, inputs, arrays, results) < 0) ||
        (more && notify(self, after_name, inputs, arguments, results) < 0))
        Py_CLEAR(results);
    Py_DECREF(arrays);
    return results;
}

/* A plan is a Plan, a plain tuple of conversions after which the call starts again, or a function to call instead. */
static PyObject *dispatch(Dispatcher *self, PyObject *inputs, PyObject *arguments, PyObject *mode) {
    PyObject *plan = find_plan(self, inputs, arguments, PyTuple_GET_ITEM(mode, MODE_BACKEND));
    if (!plan)
        return NULL;
    PyObject *results = NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(inputs);
    if (PyTuple_CheckExact(plan) && PyTuple_GET_SIZE(plan) == count) {
        PyObject *converted = PyTuple_New(count);
        for (Py_ssize_t i = 0; converted && i < count; i++) {
            PyObject *input = convert(PyTuple_GET_ITEM(inputs, i), PyTuple_GET_ITEM(plan, i));
            if (input)
                PyTuple_SET_ITEM(converted, i, input);
            else
                Py_CLEAR(converted);
        }
        if (converted && Py_EnterRecursiveCall(" while converting an op's inputs") == 0) {
            results = dispatch(self, converted, arguments, mode);
            Py_LeaveRecursiveCall();
        }
        Py_XDECREF(converted);
    } else if (PyTuple_Check(plan) && PyTuple_GET_SIZE(plan) == PLAN_FIELDS) {
        results = run(self, plan, inputs, arguments, mode);
    } else if ((results = PyObject_Call(plan, inputs, arguments))) {
        Py_SETREF(results, PyTuple_Pack(1, results));
    }
    Py_DECREF(plan);
    return results;
}

static PyObject *call_all(PyObject *self, PyObject *inputs, PyObject *keywords) {
    PyObject *mode = NULL, *results = NULL;
    if (!python.mode)
        return PyErr_Format(PyExc_RuntimeError, "bind() has not been called");
    if (PyContextVar_Get(python.mode, NULL, &mode) < 0)
        return NULL;
    PyObject *arguments = keywords ? Py_NewRef(keywords) : PyDict_New();
    if (!mode || !PyTuple_Check(mode) || PyTuple_GET_SIZE(mode) != MODE_FIELDS)
        PyErr_SetString(PyExc_TypeError, "the current mode is no Mode");
    else if (arguments)
        results = dispatch((Dispatcher *)self, inputs, arguments, mode);
    Py_XDECREF(arguments);
    Py_XDECREF(mode);
    return results;
}

static PyObject *call_first(PyObject *self, PyObject *inputs, PyObject *keywords) {
    PyObject *results = call_all(self, inputs, keywords);
    PyObject *first = results ? Py_XNewRef(PyTuple_GetItem(results, 0)) : NULL;
    Py_XDECREF(results);
    return first;
}

static PyObject *dispatcher_new(PyTypeObject *type, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    Dispatcher *self = (Dispatcher *)type->tp_alloc(type, 0);
    if (self && !(self->plans = PyDict_New()))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static int dispatcher_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Dispatcher *)self)->plans);
    return 0;
}

static void dispatcher_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Dispatcher *)self)->plans);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef dispatcher_methods[] = {
    {"all", (PyCFunction)(void (*)(void))call_all, METH_VARARGS | METH_KEYWORDS, "Return every result."},
    {0},
};

static PyMemberDef dispatcher_members[] = {{"_plans", T_OBJECT_EX, offsetof(Dispatcher, plans), READONLY, NULL}, {0}};

static PyTypeObject dispatcher_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shapegrad.core._dispatch.Dispatcher",
    .tp_basicsize = sizeof(Dispatcher),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_new = dispatcher_new,
    .tp_dealloc = dispatcher_dealloc,
    .tp_traverse = dispatcher_traverse,
    .tp_call = call_first,
    .tp_methods = dispatcher_methods,
    .tp_members = dispatcher_members,
};

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
    static const char *const names[TENSOR_SLOTS] = {"_data", "_node", "_grad", "_window"};
    PyObject *tensor, *node, *leaf, *edge, *mode;
    if (!PyArg_ParseTuple(args, "O!OOOO!", &PyType_Type, &tensor, &node, &leaf, &edge, &PyContextVar_Type, &mode))
        return NULL;
    if (python.mode)
        return PyErr_Format(PyExc_ImportError, "shapegrad cannot be loaded twice in one process");
    for (int which = 0; which < TENSOR_SLOTS; which++) {
        PyObject *member = PyDict_GetItemString(((PyTypeObject *)tensor)->tp_dict, names[which]);
        if (!member || !Py_IS_TYPE(member, &PyMemberDescr_Type) || PyDescr_TYPE(member) != (PyTypeObject *)tensor)
            return PyErr_Format(PyExc_TypeError, "Tensor has no slot %s", names[which]);
        python.offsets[which] = ((PyMemberDescrObject *)member)->d_member->offset;
    }
    python.tensor = (PyTypeObject *)Py_NewRef(tensor);
    python.node = Py_NewRef(node);
    python.leaf = Py_NewRef(leaf);
    python.edge_of = Py_NewRef(edge);
    python.mode = Py_NewRef(mode);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"bind", bind, METH_VARARGS, "Name the Python objects that dispatch uses."}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_dispatch", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__dispatch(void) {
    import_array();
    if (!(prepare_name = PyUnicode_InternFromString("_prepare")) ||
        !(before_name = PyUnicode_InternFromString("_before")) ||
        !(after_name = PyUnicode_InternFromString("_after")) || !(data_name = PyUnicode_InternFromString("_data")))
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &dispatcher_type) < 0)
        Py_CLEAR(module);
    return module;
}
