/* The Python objects that dispatch works on: tensors and their slots, plans, modes and primitives. */
#pragma once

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
    PyTypeObject *dialect, *dialect_shape; /* From bind_dialect(), or NULL. */
    PyObject *node, *leaf, *edge_of, *mode;
    Py_ssize_t offsets[TENSOR_SLOTS];
} python;

static PyObject *prepare_name, *after_name, *interpret_name, *view_operation_name, *shape_of_name;
static PyObject *describe_name, *free_memory_name, *data_name, *key_name;

typedef struct {
    PyObject ob_base;
    PyObject *plans;
    char view;   /* Whether the result may share the first input's memory. */
    char slices; /* Whether the op is `x[key]` for integers and slices, which needs no plan. */
} Dispatcher;

static PyObject **slot(PyObject *tensor, int which) { return (PyObject **)((char *)tensor + python.offsets[which]); }

static int is_tensor(PyObject *value) { return PyObject_TypeCheck(value, python.tensor); }

/* Returns a borrowed reference, for its layout: the values may be stale. A hollow tensor's property raises the reason.
 */
static PyArrayObject *array_of(PyObject *tensor) {
    PyObject *data = is_tensor(tensor) ? *slot(tensor, DATA) : NULL;
    if (data && PyArray_Check(data))
        return (PyArrayObject *)data;
    Py_XDECREF(PyObject_GetAttr(tensor, data_name));
    if (!PyErr_Occurred())
        PyErr_SetString(PyExc_TypeError, "this tensor holds no array");
    return NULL;
}

static int is_dialect(PyObject *value) {
    return python.dialect && !Py_IS_TYPE(value, python.tensor) && PyObject_TypeCheck(value, python.dialect);
}

/* An op's results are of the dialect's type if any of its inputs is. */
static PyTypeObject *result_type(PyObject *inputs) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); i++)
        if (is_dialect(PyTuple_GET_ITEM(inputs, i)))
            return python.dialect;
    return python.tensor;
}

static PyObject *wrap(PyObject *array, PyTypeObject *type) {
    PyObject *tensor = type->tp_alloc(type, 0);
    if (!tensor)
        return NULL;
    for (int which = 0; which < TENSOR_SLOTS; which++)
        *slot(tensor, which) = Py_NewRef(which == DATA ? array : Py_None);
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

static int notify(Dispatcher *self, PyObject *method, PyObject *inputs, PyObject *arguments, PyObject *more) {
    PyObject *answer = PyObject_CallMethodObjArgs((PyObject *)self, method, inputs, arguments, more, NULL);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}
