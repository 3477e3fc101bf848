/* The path that every eager op takes: find the cached plan, run its kernel, wrap and record the result.
 *
 * All that is rare stays in Python, as methods of the subclass in primitive.py: making a plan (_prepare), in-place
 * writes (_before), mirrors (_after), and calls that meet an interpreter (_interpret). */
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <structmember.h>

/* The fields of the named tuples Plan, Mode and Window. */
enum { PLAN_KERNEL, PLAN_OPERATION, PLAN_SAVES_INPUTS, PLAN_SAVES_OUTPUT, PLAN_WRITES, PLAN_ALIASES, PLAN_FIELDS };
enum { MODE_RECORDING, MODE_BACKEND, MODE_INTERPRETERS, MODE_FIELDS };
enum { ROOT, ROOT_NODE, RECORDED, MEMORY, PRIMITIVE, OPERANDS, ARGUMENTS, PREVIOUS, WINDOW_FIELDS };
enum { DATA, NODE, GRAD, WINDOW, TENSOR_SLOTS };
enum { MAX_RANK = 32 }; /* As in shapes/spec.py. */

/* What bind() was given. */
static struct {
    PyTypeObject *tensor, *window, *slice;
    PyObject *node, *leaf, *edge_of, *mode;
    Py_ssize_t offsets[TENSOR_SLOTS];
} python;

static PyObject *prepare_name, *before_name, *after_name, *interpret_name, *view_operation_name, *shape_of_name;
static PyObject *describe_name, *free_memory_name, *data_name, *key_name;

typedef struct {
    PyObject ob_base;
    PyObject *plans;
    char view;   /* Whether the result may share the first input's memory. */
    char slices; /* Whether the op is `x[key]` for integers and slices, which needs no plan. */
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

/* A view's node serves for as long as its root has the node that it had. */
static int has_fresh_history(PyObject *window) {
    if (window == Py_None)
        return 1;
    if (!window || !Py_IS_TYPE(window, python.window) || PyTuple_GET_SIZE(window) != WINDOW_FIELDS)
        return 0;
    PyObject *root = PyTuple_GET_ITEM(window, ROOT);
    return is_tensor(root) && *slot(root, NODE) == PyTuple_GET_ITEM(window, ROOT_NODE);
}

static PyObject *edge_of(PyObject *tensor) {
    PyObject *node = *slot(tensor, NODE);
    if (!node || !has_fresh_history(*slot(tensor, WINDOW)))
        return PyObject_CallOneArg(python.edge_of, tensor);
    return Py_NewRef(node == python.leaf ? tensor : node);
}

static int is_tracked(PyObject *parents) {
    int tracked = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parents); i++)
        tracked |= PyTuple_GET_ITEM(parents, i) != Py_None;
    return tracked;
}

static int attach_node(PyObject *output, PyObject *const *fields, size_t count) {
    PyObject *node = PyObject_Vectorcall(python.node, fields, count, NULL);
    if (node)
        Py_XSETREF(*slot(output, NODE), node);
    return node ? 0 : -1;
}

static int notify(Dispatcher *self, PyObject *method, PyObject *inputs, PyObject *arguments, PyObject *more) {
    PyObject *answer = PyObject_CallMethodObjArgs((PyObject *)self, method, inputs, arguments, more, NULL);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

/* A plan's operation is made when a call first needs it. Returns a borrowed reference. */
static PyObject *operation_of(Dispatcher *self, PyObject *cell, PyObject *inputs, PyObject *arguments) {
    if (PyList_Size(cell) == 1 && notify(self, describe_name, inputs, arguments, cell) < 0)
        return NULL;
    return PyList_GetItem(cell, 1);
}

/* Gives the first result a node, if any input has a gradient to receive. */
static int record(Dispatcher *self, PyObject *plan, PyObject *inputs, PyObject *arguments, PyObject *arrays,
                  PyObject *results) {
    PyObject *parents = map(edge_of, inputs);
    if (!parents)
        return -1;
    if (!is_tracked(parents) || PyTuple_GET_SIZE(results) == 0) {
        Py_DECREF(parents);
        return 0;
    }
    PyObject *output = PyTuple_GET_ITEM(results, 0);
    PyObject *residuals = PyTuple_GetSlice(results, 1, PyTuple_GET_SIZE(results));
    PyObject *fields[] = {
        residuals ? operation_of(self, PyTuple_GET_ITEM(plan, PLAN_OPERATION), inputs, arguments) : NULL,
        parents,
        PyTuple_GET_ITEM(plan, PLAN_SAVES_INPUTS) == Py_True ? inputs : Py_None,
        PyTuple_GET_ITEM(plan, PLAN_SAVES_OUTPUT) == Py_True ? *slot(output, DATA) : Py_None,
        residuals,
        PyTuple_GET_ITEM(plan, PLAN_SAVES_INPUTS) == Py_True ? arrays : Py_None,
    };
    int outcome = fields[0] ? attach_node(output, fields, Py_ARRAY_LENGTH(fields)) : -1;
    Py_DECREF(parents);
    Py_XDECREF(residuals);
    return outcome;
}

static PyObject *owner(PyObject *array) {
    PyObject *base = array && PyArray_Check(array) ? PyArray_BASE((PyArrayObject *)array) : NULL;
    return base && PyArray_Check(base) ? base : array;
}

/* Does what window_onto in views.py does, for a true view of an op's only input. Returns 0 if it is none. */
static int tie_view(Dispatcher *self, PyObject *inputs, PyObject *arguments, PyObject *results, PyObject *mode) {
    if (!self->view || PyTuple_GET_SIZE(inputs) != 1 || PyTuple_GET_SIZE(results) != 1)
        return 0;
    PyObject *source = PyTuple_GET_ITEM(inputs, 0), *view = PyTuple_GET_ITEM(results, 0);
    PyObject *memory = owner(*slot(source, DATA)), *previous = *slot(source, WINDOW);
    int is_first = previous == Py_None;
    if (memory != owner(*slot(view, DATA)) || !previous ||
        !(is_first || (Py_IS_TYPE(previous, python.window) && PyTuple_GET_SIZE(previous) == WINDOW_FIELDS)))
        return 0;
    PyObject *root = is_first ? source : PyTuple_GET_ITEM(previous, ROOT);
    if (!is_tensor(root) || !*slot(root, NODE))
        return 0;
    int recorded = PyTuple_GET_ITEM(mode, MODE_RECORDING) == Py_True &&
                   (is_first || PyTuple_GET_ITEM(previous, RECORDED) == Py_True);
    PyObject *fields[WINDOW_FIELDS] = {
        [ROOT] = Py_NewRef(root),
        [ROOT_NODE] = Py_NewRef(*slot(root, NODE)),
        [PREVIOUS] = Py_NewRef(previous),
        [RECORDED] = PyBool_FromLong(recorded),
        [MEMORY] = is_first ? PyLong_FromVoidPtr(memory) : Py_NewRef(PyTuple_GET_ITEM(previous, MEMORY)),
        [PRIMITIVE] = Py_NewRef(self),
        [OPERANDS] = PyTuple_New(0),
        [ARGUMENTS] = Py_NewRef(arguments),
    };
    PyObject *window = fields[MEMORY] ? python.window->tp_alloc(python.window, WINDOW_FIELDS) : NULL;
    for (int i = 0; i < WINDOW_FIELDS; i++) {
        if (window)
            PyTuple_SET_ITEM(window, i, fields[i]);
        else
            Py_XDECREF(fields[i]);
    }
    if (window)
        Py_XSETREF(*slot(view, WINDOW), window);
    return window ? 1 : -1;
}

static PyObject *run_kernel(PyObject *kernel, PyObject *arrays) {
    PyObject *made = PyObject_Call(kernel, arrays, NULL);
    if (made && !PyTuple_Check(made))
        Py_SETREF(made, PyTuple_Pack(1, made));
    PyObject *results = made ? map(wrap, made) : NULL;
    Py_XDECREF(made);
    return results;
}

static int is_reordered(PyObject *results) {
    PyObject *first = PyTuple_GET_SIZE(results) ? *slot(PyTuple_GET_ITEM(results, 0), DATA) : NULL;
    return first && PyArray_Check(first) && !PyArray_IS_C_CONTIGUOUS((PyArrayObject *)first);
}

static PyObject *run(Dispatcher *self, PyObject *plan, PyObject *inputs, PyObject *arguments, PyObject *mode,
                     int ties) {
    PyObject *writes = PyTuple_GET_ITEM(plan, PLAN_WRITES);
    if (writes != Py_None && notify(self, before_name, inputs, arguments, writes) < 0)
        return NULL;
    PyObject *arrays = map(unwrap, inputs);
    PyObject *results = arrays ? run_kernel(PyTuple_GET_ITEM(plan, PLAN_KERNEL), arrays) : NULL;
    if (!results && arrays && writes == Py_None && PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyErr_Clear();
        if (notify(self, free_memory_name, NULL, NULL, NULL) == 0)
            results = run_kernel(PyTuple_GET_ITEM(plan, PLAN_KERNEL), arrays);
    }
    if (!results) {
        Py_XDECREF(arrays);
        return NULL;
    }
    int outcome = 0;
    if (PyTuple_GET_ITEM(mode, MODE_RECORDING) == Py_True && PyTuple_GET_ITEM(plan, PLAN_OPERATION) != Py_None)
        outcome = record(self, plan, inputs, arguments, arrays, results);
    if (outcome == 0 && ties && (PyTuple_GET_ITEM(plan, PLAN_ALIASES) == Py_True || is_reordered(results)) &&
        (outcome = tie_view(self, inputs, arguments, results, mode)) == 0)
        outcome = notify(self, after_name, inputs, arguments, results);
    if (outcome < 0)
        Py_CLEAR(results);
    Py_DECREF(arrays);
    return results;
}

static int is_plain_bound(PyObject *bound) { return bound == Py_None || PyLong_CheckExact(bound); }

/* Returns NumPy's form of a key of integers, Slices, None and `...`. For another, returns NULL and sets no error. */
static PyObject *numpy_key(PyObject *key) {
    if (!key || !PyTuple_CheckExact(key))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(key), ellipses = 0;
    for (Py_ssize_t i = 0; i < count; i++)
        ellipses += PyTuple_GET_ITEM(key, i) == Py_Ellipsis;
    PyObject *items = PyTuple_New(count + !ellipses); /* With `...`, one element is a view too. */
    for (Py_ssize_t i = 0; items && i < PyTuple_GET_SIZE(items); i++) {
        PyObject *given = i < count ? PyTuple_GET_ITEM(key, i) : Py_Ellipsis, *item = NULL;
        if (given == Py_Ellipsis || is_plain_bound(given)) {
            item = Py_NewRef(given);
        } else if (Py_IS_TYPE(given, python.slice) && PyTuple_GET_SIZE(given) == 3) {
            PyObject **bounds = PySequence_Fast_ITEMS(given);
            if (is_plain_bound(bounds[0]) && is_plain_bound(bounds[1]) && is_plain_bound(bounds[2]))
                item = PySlice_New(bounds[0], bounds[1], bounds[2]);
        }
        if (item)
            PyTuple_SET_ITEM(items, i, item);
        else
            Py_CLEAR(items);
    }
    PyErr_Clear();
    return items;
}

static int record_slice(Dispatcher *self, PyObject *inputs, PyObject *arguments, PyObject *source, PyObject *view) {
    PyObject *parents = map(edge_of, inputs), *operation = NULL;
    int outcome = parents ? 0 : -1;
    if (parents && is_tracked(parents)) {
        operation = PyObject_CallMethodObjArgs((PyObject *)self, view_operation_name, source, *slot(view, DATA),
                                               arguments, NULL);
        outcome = operation ? attach_node(view, (PyObject *[]){operation, parents}, 2) : -1;
    }
    Py_XDECREF(operation);
    Py_XDECREF(parents);
    return outcome;
}

/* NumPy checks a basic index itself. Where it objects, this returns NULL with no error set, and the rule says why. */
static PyObject *slice(Dispatcher *self, PyObject *inputs, PyObject *arguments, PyObject *mode, int ties) {
    if (PyTuple_GET_SIZE(inputs) != 1 || PyDict_GET_SIZE(arguments) != 1 || !is_tensor(PyTuple_GET_ITEM(inputs, 0)))
        return NULL;
    PyObject *source = Py_XNewRef(*slot(PyTuple_GET_ITEM(inputs, 0), DATA));
    PyObject *key = source && PyArray_CheckExact(source) ? numpy_key(PyDict_GetItem(arguments, key_name)) : NULL;
    PyObject *array = key ? PyObject_GetItem(source, key) : NULL, *results = NULL;
    PyErr_Clear();
    PyObject *view = array && PyArray_NDIM((PyArrayObject *)array) <= MAX_RANK ? wrap(array) : NULL;
    if (view && (results = PyTuple_Pack(1, view))) {
        int records = PyTuple_GET_ITEM(mode, MODE_RECORDING) == Py_True;
        if ((records && record_slice(self, inputs, arguments, source, view) < 0) ||
            (ties && tie_view(self, inputs, arguments, results, mode) < 0))
            Py_CLEAR(results);
    }
    Py_XDECREF(view);
    Py_XDECREF(array);
    Py_XDECREF(key);
    Py_XDECREF(source);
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
    static const char *const names[TENSOR_SLOTS] = {"_data", "_node", "_grad", "_window"};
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

static PyObject *shape_of(PyObject *Py_UNUSED(module), PyObject *tensor) {
    PyObject *data = python.mode ? unwrap(tensor) : PyObject_GetAttr(tensor, data_name);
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
    return python.mode ? wrap(array) : PyErr_Format(PyExc_RuntimeError, "bind() has not been called");
}

static PyMethodDef functions[] = {
    {"bind", bind, METH_VARARGS, "Name the Python objects that dispatch uses."},
    {"shape_of", shape_of, METH_O, "Return a tensor's shape, as the active interpreters have it."},
    {"tracking", (PyCFunction)(void (*)(void))tracking, METH_FASTCALL,
     "Return 0 if untracked, 1 for a leaf, or else 2."},
    {"wrap", wrap_array, METH_O, "Return an untracked Tensor on an array."},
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
        {&before_name, "_before"},
        {&after_name, "_after"},
        {&interpret_name, "_interpret"},
        {&view_operation_name, "_view_operation"},
        {&shape_of_name, "shape_of"},
        {&describe_name, "_describe"},
        {&free_memory_name, "_free_memory"},
        {&data_name, "_data"},
        {&key_name, "key"},
    };
    for (size_t i = 0; i < Py_ARRAY_LENGTH(names); i++)
        if (!(*names[i].name = PyUnicode_InternFromString(names[i].text)))
            return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddType(module, &dispatcher_type) < 0)
        Py_CLEAR(module);
    return module;
}
