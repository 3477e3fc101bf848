// The loops that every replay runs around its program. In Python, they took longer than a small model's whole step.
// _loops.pyi says what each function does.
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <stdbool.h>
#include <structmember.h>

enum { DATA, NODE, GRAD, WINDOW, TENSOR_SLOTS };
enum { WINDOW_ROOT, WINDOW_ROOT_NODE }; // The first fields of the named tuple Window.
enum { CONTAINER, KEY, VALUE };         // The first fields of the named tuple Binding.

// What bind() was given.
static struct {
    PyTypeObject *tensor;
    PyObject *absent, *whole;
    Py_ssize_t offsets[TENSOR_SLOTS];
} python;

static PyObject **slot(PyObject *tensor, int which) { return (PyObject **)((char *)tensor + python.offsets[which]); }

static bool is_tensor(PyObject *value) { return PyObject_TypeCheck(value, python.tensor); }

static bool require(bool condition, const char *function) {
    if (!python.tensor)
        PyErr_SetString(PyExc_RuntimeError, "bind() has not been called");
    else if (!condition)
        PyErr_Format(PyExc_TypeError, "%s() was given the wrong arguments", function);
    return python.tensor && condition;
}

// A view is untracked for certain only while its root has the history that it had.
static bool is_plain(PyObject *value) {
    if (!Py_IS_TYPE(value, python.tensor) || *slot(value, NODE) != Py_None)
        return false;
    PyObject *data = *slot(value, DATA), *window = *slot(value, WINDOW);
    if (!data || !PyArray_Check(data) || !window)
        return false;
    if (window == Py_None)
        return true;
    if (!PyTuple_Check(window) || PyTuple_GET_SIZE(window) <= WINDOW_ROOT_NODE)
        return false;
    PyObject *root = PyTuple_GET_ITEM(window, WINDOW_ROOT);
    return is_tensor(root) && *slot(root, NODE) == PyTuple_GET_ITEM(window, WINDOW_ROOT_NODE);
}

static PyObject *plain_layouts(PyObject *Py_UNUSED(module), PyObject *values) {
    if (!require(PyTuple_Check(values), "plain_layouts"))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(values), words = count;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *value = PyTuple_GET_ITEM(values, i);
        if (!is_plain(value))
            Py_RETURN_NONE;
        for (Py_ssize_t earlier = 0; earlier < i; earlier++)
            if (PyTuple_GET_ITEM(values, earlier) == value)
                Py_RETURN_NONE;
        words += 2 * PyArray_NDIM((PyArrayObject *)*slot(value, DATA));
    }
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, words * (Py_ssize_t)sizeof(npy_intp));
    if (!bytes)
        return NULL;
    npy_intp *word = (npy_intp *)(void *)PyBytes_AS_STRING(bytes);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyArrayObject *array = (PyArrayObject *)*slot(PyTuple_GET_ITEM(values, i), DATA);
        *word++ =
            (PyArray_FLAGS(array) & NPY_ARRAY_BEHAVED) | PyArray_NDIM(array) | (npy_intp)PyArray_TYPE(array) << 16;
        for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
            *word++ = PyArray_DIM(array, axis);
            *word++ = PyArray_STRIDE(array, axis);
        }
    }
    return bytes;
}

static bool has_contents(PyObject *container, PyObject *contents) {
    if (!PyTuple_Check(contents))
        return false;
    PyObject **expected = PySequence_Fast_ITEMS(contents);
    Py_ssize_t count = PyTuple_GET_SIZE(contents);
    if (PyList_Check(container))
        return PyList_GET_SIZE(container) == count &&
               (count == 0 || memcmp(PySequence_Fast_ITEMS(container), expected, count * sizeof *expected) == 0);
    if (!PyDict_Check(container) || 2 * PyDict_GET_SIZE(container) != count)
        return false;
    PyObject *key, *value;
    for (Py_ssize_t place = 0; PyDict_Next(container, &place, &key, &value); expected += 2)
        if (key != expected[0] || value != expected[1])
            return false;
    return true;
}

// Sets an error only where it returns false.
static bool holds(PyObject *container, PyObject *key, PyObject *value) {
    if (key == python.whole)
        return has_contents(container, value);
    PyObject *found = NULL;
    if (PyDict_Check(container)) {
        if (!(found = PyDict_GetItemWithError(container, key)) && PyErr_Occurred())
            return false;
    } else if (PyCell_Check(container)) {
        found = PyCell_GET(container);
    } else if (PyList_Check(container)) {
        Py_ssize_t index = PyLong_AsSsize_t(key);
        if (index == -1 && PyErr_Occurred())
            return false;
        found = 0 <= index && index < PyList_GET_SIZE(container) ? PyList_GET_ITEM(container, index) : NULL;
    } else {
        return false;
    }
    return (found ? found : python.absent) == value;
}

static PyObject *all_hold(PyObject *Py_UNUSED(module), PyObject *bindings) {
    if (!require(PyTuple_Check(bindings), "all_hold"))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bindings); i++) {
        PyObject *binding = PyTuple_GET_ITEM(bindings, i);
        if (!require(PyTuple_Check(binding) && PyTuple_GET_SIZE(binding) > VALUE, "all_hold"))
            return NULL;
        PyObject **fields = PySequence_Fast_ITEMS(binding);
        if (!holds(fields[CONTAINER], fields[KEY], fields[VALUE]))
            return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
    }
    Py_RETURN_TRUE;
}

static PyObject *arrays_of(PyObject *Py_UNUSED(module), PyObject *tensors) {
    if (!require(PyList_Check(tensors), "arrays_of"))
        return NULL;
    PyObject *arrays = PyList_New(0);
    for (Py_ssize_t i = 0; arrays && i < PyList_GET_SIZE(tensors); i++) {
        PyObject *tensor = PyList_GET_ITEM(tensors, i);
        PyObject *data = is_tensor(tensor) ? *slot(tensor, DATA) : NULL;
        if (!require(data != NULL, "arrays_of") || PyList_Append(arrays, data) < 0)
            Py_CLEAR(arrays);
    }
    return arrays;
}

// Returns a new reference to `list[position]`.
static PyObject *item_at(PyObject *list, PyObject *position) {
    Py_ssize_t index = PyLong_AsSsize_t(position);
    return index == -1 && PyErr_Occurred() ? NULL : Py_XNewRef(PyList_GetItem(list, index));
}

static PyObject *append_wrapped(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!require(count == 3 && PyList_Check(args[0]) && PyList_Check(args[1]) && PyTuple_Check(args[2]),
                 "append_wrapped"))
        return NULL;
    PyObject *tensors = args[0], *arrays = args[1], *recipes = args[2];
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(recipes); i++) {
        PyObject *recipe = PyTuple_GET_ITEM(recipes, i);
        if (!require(PyTuple_Check(recipe) && PyTuple_GET_SIZE(recipe) == 2, "append_wrapped"))
            return NULL;
        PyObject *array = item_at(arrays, PyTuple_GET_ITEM(recipe, 0));
        PyObject *tensor = array ? python.tensor->tp_alloc(python.tensor, 0) : NULL;
        if (!tensor) {
            Py_XDECREF(array);
            return NULL;
        }
        *slot(tensor, DATA) = array;
        *slot(tensor, NODE) = Py_NewRef(PyTuple_GET_ITEM(recipe, 1));
        *slot(tensor, GRAD) = Py_NewRef(Py_None);
        *slot(tensor, WINDOW) = Py_NewRef(Py_None);
        int failed = PyList_Append(tensors, tensor);
        Py_DECREF(tensor);
        if (failed)
            return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *resolve(PyObject *tensors, PyObject *subject) {
    return PyLong_Check(subject) ? item_at(tensors, subject) : Py_NewRef(subject);
}

static PyObject *set_grads(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (!require(count == 2 && PyList_Check(args[0]) && PyTuple_Check(args[1]), "set_grads"))
        return NULL;
    PyObject *tensors = args[0], *pairs = args[1];
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pairs); i++) {
        PyObject *pair = PyTuple_GET_ITEM(pairs, i);
        if (!require(PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2, "set_grads"))
            return NULL;
        PyObject *tensor = resolve(tensors, PyTuple_GET_ITEM(pair, 0));
        PyObject *grad = tensor ? resolve(tensors, PyTuple_GET_ITEM(pair, 1)) : NULL;
        bool valid = grad && require(is_tensor(tensor), "set_grads");
        if (valid)
            Py_XSETREF(*slot(tensor, GRAD), Py_NewRef(grad));
        Py_XDECREF(grad);
        Py_XDECREF(tensor);
        if (!valid)
            return NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *bind(PyObject *Py_UNUSED(module), PyObject *args) {
    static const char *const names[TENSOR_SLOTS] = {"_data", "_node", "_grad", "_window"};
    PyObject *tensor, *absent, *whole;
    if (!PyArg_ParseTuple(args, "O!OO", &PyType_Type, &tensor, &absent, &whole))
        return NULL;
    if (python.tensor)
        return PyErr_Format(PyExc_ImportError, "shapegrad cannot be loaded twice in one process");
    for (int which = 0; which < TENSOR_SLOTS; which++) {
        PyObject *member = PyDict_GetItemString(((PyTypeObject *)tensor)->tp_dict, names[which]);
        if (!member || !Py_IS_TYPE(member, &PyMemberDescr_Type) || PyDescr_TYPE(member) != (PyTypeObject *)tensor)
            return PyErr_Format(PyExc_TypeError, "Tensor has no slot %s", names[which]);
        python.offsets[which] = ((PyMemberDescrObject *)member)->d_member->offset;
    }
    python.tensor = (PyTypeObject *)Py_NewRef(tensor);
    python.absent = Py_NewRef(absent);
    python.whole = Py_NewRef(whole);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"bind", bind, METH_VARARGS, NULL},
    {"plain_layouts", plain_layouts, METH_O, NULL},
    {"all_hold", all_hold, METH_O, NULL},
    {"arrays_of", arrays_of, METH_O, NULL},
    {"append_wrapped", (PyCFunction)(void (*)(void))append_wrapped, METH_FASTCALL, NULL},
    {"set_grads", (PyCFunction)(void (*)(void))set_grads, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_loops", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__loops(void) {
    import_array();
    return PyModule_Create(&definition);
}
