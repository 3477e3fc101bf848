/* What backward needs of a result: its node, and for a view, the window onto its source. */
#pragma once

#include "storage.h"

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
