/* The path that every eager op takes: find the cached plan, run its kernel, wrap and record the result.
 *
 * All that is rare stays in Python, as methods of the subclass in primitive.py: making a plan (_prepare), mirrors
 * (_after), and calls that meet an interpreter (_interpret).
 *
 * The parts are headers, so that the compiler inlines across them. */
#include "history.h"
#include "leases.h"
#include "objects.h"
#include "slicing.h"
#include "watch.h"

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
        /* Odd, unlike a type's address. The dialect's scalars promote differently. */
        *word++ = 1 | !!PyArray_ISALIGNED(array) << 1 | !!PyArray_ISWRITEABLE(array) << 2 | PyArray_NDIM(array) << 3 |
                  (PyArray_NDIM(array) == 0 && is_dialect(input)) << 9 | (npy_intp)PyArray_TYPE(array) << 10;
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
    PyObject *tensor = array ? wrap(array, python.tensor) : NULL;
    Py_XDECREF(array);
    return tensor;
}

static PyObject *run_kernel(PyObject *kernel, PyObject *arrays, PyTypeObject *type) {
    PyObject *made = PyObject_Call(kernel, arrays, NULL);
    if (made && !PyTuple_Check(made))
        Py_SETREF(made, PyTuple_Pack(1, made));
    PyObject *results = made ? PyTuple_New(PyTuple_GET_SIZE(made)) : NULL;
    for (Py_ssize_t i = 0; results && i < PyTuple_GET_SIZE(made); i++) {
        PyObject *result = wrap(PyTuple_GET_ITEM(made, i), type);
        if (result)
            PyTuple_SET_ITEM(results, i, result);
        else
            Py_CLEAR(results);
    }
    Py_XDECREF(made);
    return results;
}

static int is_reordered(PyObject *results) {
    PyObject *first = PyTuple_GET_SIZE(results) ? *slot(PyTuple_GET_ITEM(results, 0), DATA) : NULL;
    return first && PyArray_Check(first) && !PyArray_IS_C_CONTIGUOUS((PyArrayObject *)first);
}

static int mark_writes(PyObject *arrays, PyObject *writes) {
    PyObject *positions = PySequence_Tuple(writes);
    int outcome = positions ? 0 : -1;
    for (Py_ssize_t i = 0; outcome == 0 && i < PyTuple_GET_SIZE(positions); i++) {
        PyObject *array = PyObject_GetItem(arrays, PyTuple_GET_ITEM(positions, i));
        outcome = array ? mark_written(array) : -1;
        Py_XDECREF(array);
    }
    Py_XDECREF(positions);
    return outcome;
}

/* A write is marked before the kernel, which may fail halfway, and after it, for threads that looked meanwhile. */
static PyObject *run(Dispatcher *self, PyObject *plan, PyObject *inputs, PyObject *arguments, PyObject *mode,
                     int ties) {
    PyObject *writes = PyTuple_GET_ITEM(plan, PLAN_WRITES);
    PyObject *arrays = map(unwrap, inputs);
    if (arrays && writes != Py_None && mark_writes(arrays, writes) < 0)
        Py_CLEAR(arrays);
    PyTypeObject *type = result_type(inputs);
    PyObject *results = arrays ? run_kernel(PyTuple_GET_ITEM(plan, PLAN_KERNEL), arrays, type) : NULL;
    if (!results && arrays && writes == Py_None && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        if (notify(self, free_memory_name, NULL, NULL, NULL) == 0)
            results = run_kernel(PyTuple_GET_ITEM(plan, PLAN_KERNEL), arrays, type);
    }
    if (!results) {
        Py_XDECREF(arrays);
        return NULL;
    }
    int outcome = writes != Py_None ? mark_writes(arrays, writes) : 0;
    if (outcome == 0 && PyTuple_GET_ITEM(mode, MODE_RECORDING) == Py_True &&
        PyTuple_GET_ITEM(plan, PLAN_OPERATION) != Py_None)
        outcome = record(self, plan, inputs, arguments, arrays, results);
    if (outcome == 0 && ties && (PyTuple_GET_ITEM(plan, PLAN_ALIASES) == Py_True || is_reordered(results)) &&
        (outcome = tie_view(self, inputs, arguments, results, mode)) == 0)
        outcome = notify(self, after_name, inputs, arguments, results);
    if (outcome < 0)
        Py_CLEAR(results);
    Py_DECREF(arrays);
    return results;
}

/* A plan is a Plan, a plain tuple of conversions after which the call starts again, or a function to call instead. */
static PyObject *dispatch(Dispatcher *self, PyObject *inputs, PyObject *arguments, PyObject *mode, int ties) {
    PyObject *results = self->slices ? slice(self, inputs, arguments, mode, ties) : NULL;
    if (self->slices && (results || PyErr_Occurred()))
        return results;
    PyObject *plan = find_plan(self, inputs, arguments, PyTuple_GET_ITEM(mode, MODE_BACKEND));
    if (!plan)
        return NULL;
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
            results = dispatch(self, converted, arguments, mode, ties);
            Py_LeaveRecursiveCall();
        }
        Py_XDECREF(converted);
    } else if (PyTuple_Check(plan) && PyTuple_GET_SIZE(plan) == PLAN_FIELDS) {
        results = run(self, plan, inputs, arguments, mode, ties);
    } else if ((results = PyObject_Call(plan, inputs, arguments))) {
        Py_SETREF(results, PyTuple_Pack(1, results));
    }
    Py_DECREF(plan);
    return results;
}

static PyObject *current_mode(void) {
    PyObject *mode = NULL;
    if (!python.mode)
        return PyErr_Format(PyExc_RuntimeError, "bind() has not been called");
    if (PyContextVar_Get(python.mode, NULL, &mode) < 0)
        return NULL;
    if (mode && PyTuple_Check(mode) && PyTuple_GET_SIZE(mode) == MODE_FIELDS &&
        PyTuple_Check(PyTuple_GET_ITEM(mode, MODE_INTERPRETERS)))
        return mode;
    Py_XDECREF(mode);
    return PyErr_Format(PyExc_TypeError, "the current mode is no Mode");
}

static PyObject *interpreters_of(PyObject *mode) { return PyTuple_GET_ITEM(mode, MODE_INTERPRETERS); }

/* A call that has passed the interpreters leaves it to _interpret to tie views. */
static PyObject *call(PyObject *self, PyObject *inputs, PyObject *keywords, int is_new) {
    PyObject *mode = current_mode(), *results = NULL;
    PyObject *arguments = !mode ? NULL : keywords ? Py_NewRef(keywords) : PyDict_New();
    if (arguments && is_new && PyTuple_GET_SIZE(interpreters_of(mode)) > 0)
        results = PyObject_CallMethodObjArgs(self, interpret_name, inputs, arguments, NULL);
    else if (arguments)
        results = dispatch((Dispatcher *)self, inputs, arguments, mode, is_new);
    Py_XDECREF(arguments);
    Py_XDECREF(mode);
    return results;
}

static PyObject *call_all(PyObject *self, PyObject *inputs, PyObject *keywords) {
    return call(self, inputs, keywords, 1);
}

static PyObject *call_kernel(PyObject *self, PyObject *inputs, PyObject *keywords) {
    return call(self, inputs, keywords, 0);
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
    {"_run", (PyCFunction)(void (*)(void))call_kernel, METH_VARARGS | METH_KEYWORDS, NULL},
    {0},
};

static PyMemberDef dispatcher_members[] = {
    {"_plans", T_OBJECT_EX, offsetof(Dispatcher, plans), READONLY, NULL},
    {"view", T_BOOL, offsetof(Dispatcher, view), 0, NULL},
    {"slices", T_BOOL, offsetof(Dispatcher, slices), 0, NULL},
    {0},
};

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
    static const char *const names[TENSOR_SLOTS] = {"_array", "_node", "_grad", "_window"};
    PyObject *tensor, *node, *leaf, *edge, *mode, *window, *slice;
    if (python.mode)
        return PyErr_Format(PyExc_ImportError, "shapegrad cannot be loaded twice in one process");
    if (!PyArg_ParseTuple(args, "O!OOOO!O!O!", &PyType_Type, &tensor, &node, &leaf, &edge, &PyContextVar_Type, &mode,
                          &PyType_Type, &window, &PyType_Type, &slice))
        return NULL;
    if (!PyType_IsSubtype((PyTypeObject *)window, &PyTuple_Type) ||
        !PyType_IsSubtype((PyTypeObject *)slice, &PyTuple_Type))
        return PyErr_Format(PyExc_TypeError, "Window and Slice must be named tuples");
    for (int which = 0; which < TENSOR_SLOTS; which++) {
        PyObject *member = PyDict_GetItemString(((PyTypeObject *)tensor)->tp_dict, names[which]);
        if (!member || !Py_IS_TYPE(member, &PyMemberDescr_Type) || PyDescr_TYPE(member) != (PyTypeObject *)tensor)
            return PyErr_Format(PyExc_TypeError, "Tensor has no slot %s", names[which]);
        python.offsets[which] = ((PyMemberDescrObject *)member)->d_member->offset;
    }
    python.tensor = (PyTypeObject *)Py_NewRef(tensor);
    python.window = (PyTypeObject *)Py_NewRef(window);
    python.slice = (PyTypeObject *)Py_NewRef(slice);
    python.node = Py_NewRef(node);
    python.leaf = Py_NewRef(leaf);
    python.edge_of = Py_NewRef(edge);
    python.mode = Py_NewRef(mode);
    Py_RETURN_NONE;
}

static PyObject *as_dialect_shape(PyObject *sizes) {
    Py_ssize_t count = PyTuple_Size(sizes);
    PyObject *shape = count < 0 ? NULL : python.dialect_shape->tp_alloc(python.dialect_shape, count);
    for (Py_ssize_t i = 0; shape && i < count; i++)
        PyTuple_SET_ITEM(shape, i, Py_NewRef(PyTuple_GET_ITEM(sizes, i)));
    return shape;
}

/* A slice of a shape is a shape. In Python, this would make each `x.shape[0]` five times slower. */
static PyObject *subscript_shape(PyObject *shape, PyObject *key) {
    PyObject *part = PyTuple_Type.tp_as_mapping->mp_subscript(shape, key);
    if (part && PySlice_Check(key))
        Py_SETREF(part, as_dialect_shape(part));
    return part;
}

static PyObject *bind_dialect(PyObject *Py_UNUSED(module), PyObject *args) {
    PyTypeObject *tensor, *shape;
    if (!PyArg_ParseTuple(args, "O!O!", &PyType_Type, &tensor, &PyType_Type, &shape))
        return NULL;
    if (!python.mode || python.dialect)
        return PyErr_Format(PyExc_ImportError, "the dialect is loaded once, after the core");
    if (!PyType_IsSubtype(tensor, python.tensor) || shape->tp_base != &PyTuple_Type ||
        !PyType_HasFeature(shape, Py_TPFLAGS_HEAPTYPE))
        return PyErr_Format(PyExc_TypeError, "bind_dialect() takes a subclass of Tensor, and one of tuple");
    python.dialect = (PyTypeObject *)Py_NewRef(tensor);
    python.dialect_shape = (PyTypeObject *)Py_NewRef(shape);
    shape->tp_as_mapping->mp_subscript = subscript_shape;
    Py_RETURN_NONE;
}

static PyObject *shape_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    PyObject *data = python.mode ? Py_XNewRef((PyObject *)array_of(tensor)) : PyObject_GetAttr(tensor, data_name);
    PyObject *shape = !data                 ? NULL
                      : PyArray_Check(data) ? PyArray_IntTupleFromIntp(PyArray_NDIM((PyArrayObject *)data),
                                                                       PyArray_DIMS((PyArrayObject *)data))
                                            : PyErr_Format(PyExc_TypeError, "this tensor holds no array");
    Py_XDECREF(data);
    if (!shape || !python.mode)
        return shape;
    PyObject *mode = current_mode();
    if (!mode)
        Py_CLEAR(shape);
    for (Py_ssize_t i = 0; shape && i < PyTuple_GET_SIZE(interpreters_of(mode)); i++)
        Py_SETREF(shape, PyObject_CallMethodObjArgs(PyTuple_GET_ITEM(interpreters_of(mode), i), shape_of_name, tensor,
                                                    shape, NULL));
    Py_XDECREF(mode);
    if (shape && is_dialect(tensor))
        Py_SETREF(shape, as_dialect_shape(shape));
    return shape;
}

static PyObject *tracking(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!python.mode || count < 1 || !is_tensor(args[0]))
        return PyErr_Format(PyExc_TypeError, "tracking() takes a tensor");
    PyObject *edge = edge_of(args[0]);
    PyObject *kind = edge ? PyLong_FromLong(edge == Py_None ? 0 : edge == args[0] ? 1 : 2) : NULL;
    Py_XDECREF(edge);
    return kind;
}

static PyObject *wrap_array(PyObject *Py_UNUSED(module), PyObject *array) {
    return python.mode ? wrap(array, python.tensor) : PyErr_Format(PyExc_RuntimeError, "bind() has not been called");
}

static PyObject *wrap_like(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "wrap_like() takes an array and a tensor");
    return is_dialect(args[1]) ? wrap(args[0], python.dialect) : wrap_array(module, args[0]);
}

static PyObject *py_values_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    return python.mode ? unwrap(tensor) : PyObject_GetAttr(tensor, data_name); /* No op has run yet. */
}

#define FAST(name) {#name, (PyCFunction)(void (*)(void))py_##name, METH_FASTCALL, NULL}

static PyMethodDef functions[] = {
    {"bind", bind, METH_VARARGS, "Name the Python objects that dispatch uses."},
    {"bind_dialect", bind_dialect, METH_VARARGS, "Name the PyTorch dialect's types of tensor and of shape."},
    {"wrap_like", (PyCFunction)(void (*)(void))wrap_like, METH_FASTCALL,
     "Return an untracked tensor on an array, of the type that an op on another tensor gives."},
    {"shape_of", shape_of, METH_O, "Return a tensor's shape, as the active interpreters have it."},
    {"tracking", (PyCFunction)(void (*)(void))tracking, METH_FASTCALL,
     "Return 0 if untracked, 1 for a leaf, or else 2."},
    {"wrap", wrap_array, METH_O, "Return an untracked Tensor on an array."},
    /* _dispatch.pyi says what these do. */
    {"values_of", py_values_of, METH_O, NULL},
    {"owner", py_owner, METH_O, NULL},
    {"storage_of", py_storage_of, METH_O, NULL},
    {"borrow", py_borrow, METH_O, NULL},
    {"span", py_span, METH_O, NULL},
    {"view_at", py_view_at, METH_VARARGS, NULL},
    {"tick", py_tick, METH_NOARGS, NULL},
    {"last_write", py_last_write, METH_NOARGS, NULL},
    FAST(lend),
    FAST(fetch),
    FAST(mark_written),
    FAST(mark_written_away),
    FAST(written_since),
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_dispatch", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__dispatch(void) {
    import_array();
    const struct {
        PyObject **name;
        const char *text;
    } names[] = {
        {&prepare_name, "_prepare"},
        {&after_name, "_after"},
        {&interpret_name, "_interpret"},
        {&view_operation_name, "_view_operation"},
        {&shape_of_name, "shape_of"},
        {&describe_name, "_describe"},
        {&free_memory_name, "_free_memory"},
        {&data_name, "_array"},
        {&fetch_name, "fetch"},
        {&drop_name, "drop"},
        {&key_name, "key"},
    };
    for (size_t i = 0; i < Py_ARRAY_LENGTH(names); i++)
        if (!(*names[i].name = PyUnicode_InternFromString(names[i].text)))
            return NULL;
    PyObject *module = (storages = PyDict_New()) && (stale = PyDict_New()) ? PyModule_Create(&definition) : NULL;
    PyTypeObject *types[] = {&dispatcher_type, &storage_type, &lease_type, &watch_type};
    for (size_t i = 0; module && i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    if (module &&
        (PyModule_AddObjectRef(module, "stale", stale) < 0 || PyModule_AddObjectRef(module, "storages", storages) < 0))
        Py_CLEAR(module);
    return module;
}
