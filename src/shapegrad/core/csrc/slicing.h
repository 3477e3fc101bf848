/* `x[key]` for integers and slices, which needs no plan. */
#pragma once

#include "history.h"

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
    /* An array that stands for a sample of a batch counts as not aligned, and must meet the check in _prepare. */
    int is_plain = source && PyArray_CheckExact(source) && PyArray_ISALIGNED((PyArrayObject *)source);
    PyObject *key = is_plain ? numpy_key(PyDict_GetItem(arguments, key_name)) : NULL;
    PyObject *array = key ? PyObject_GetItem(source, key) : NULL, *results = NULL;
    PyErr_Clear();
    int fits = array && PyArray_NDIM((PyArrayObject *)array) <= MAX_RANK;
    PyObject *view = fits ? wrap(array, result_type(inputs)) : NULL;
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
