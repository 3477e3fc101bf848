/* Keeps what was derived from some arrays, such as packed weights, up to date. _dispatch.pyi says how to use it. */
#pragma once

#include "storage.h"

typedef struct {
    Storage *storage;
    int64_t seen; /* The version that the last refresh started from. */
} Watched;

typedef struct {
    PyObject_VAR_HEAD PyObject *arrays, *refresh;
    Watched items[];
} Watch;

enum { NEVER = -1 };

static PyObject *watch_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *given, *refresh, *arrays;
    if (!PyArg_ParseTuple(args, "OO", &given, &refresh) || !(arrays = PySequence_Tuple(given)))
        return NULL;
    Watch *watch = (Watch *)type->tp_alloc(type, PyTuple_GET_SIZE(arrays));
    if (watch)
        watch->arrays = Py_NewRef(arrays), watch->refresh = Py_NewRef(refresh);
    for (Py_ssize_t i = 0; watch && i < Py_SIZE(watch); i++) {
        watch->items[i] = (Watched){storage_of(PyTuple_GET_ITEM(arrays, i)), NEVER};
        if (!watch->items[i].storage)
            Py_CLEAR(watch);
    }
    Py_DECREF(arrays);
    return (PyObject *)watch;
}

static int may_have_changed(Watched *item) {
    return is_volatile(item->storage) || item->storage->version != item->seen;
}

/* The versions count as seen only once the refresh has succeeded, and are those from before it. */
static int refresh(Watch *watch, PyObject *positions, int64_t *versions) {
    for (Py_ssize_t i = 0; i < Py_SIZE(watch); i++) {
        int has_changed = may_have_changed(&watch->items[i]);
        versions[i] = watch->items[i].storage->version;
        if (!has_changed)
            continue;
        PyObject *position = PyLong_FromSsize_t(i);
        int outcome = position ? PyList_Append(positions, position) : -1;
        Py_XDECREF(position);
        if (outcome < 0 || fetch(PyTuple_GET_ITEM(watch->arrays, i)) < 0)
            return -1;
    }
    PyObject *answer = PyObject_CallOneArg(watch->refresh, positions);
    for (Py_ssize_t i = 0; answer && i < Py_SIZE(watch); i++)
        watch->items[i].seen = versions[i];
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

static PyObject *watch_update(PyObject *self, PyObject *Py_UNUSED(none)) {
    Watch *watch = (Watch *)self;
    Py_ssize_t unchanged = 0;
    while (unchanged < Py_SIZE(watch) && !may_have_changed(&watch->items[unchanged]))
        unchanged++;
    if (unchanged == Py_SIZE(watch))
        Py_RETURN_FALSE;
    int64_t *versions = PyMem_New(int64_t, Py_SIZE(watch));
    PyObject *positions = versions ? PyList_New(0) : PyErr_NoMemory();
    int outcome = positions ? refresh(watch, positions, versions) : -1;
    Py_XDECREF(positions);
    PyMem_Free(versions);
    return outcome < 0 ? NULL : Py_NewRef(Py_True);
}

static int watch_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Watch *)self)->refresh);
    return 0;
}

static int watch_clear(PyObject *self) {
    Py_XSETREF(((Watch *)self)->refresh, Py_NewRef(Py_None));
    return 0;
}

static void watch_dealloc(PyObject *self) {
    Watch *watch = (Watch *)self;
    PyObject_GC_UnTrack(self);
    for (Py_ssize_t i = 0; i < Py_SIZE(watch); i++)
        Py_XDECREF(watch->items[i].storage);
    Py_XDECREF(watch->arrays);
    Py_XDECREF(watch->refresh);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef watch_methods[] = {{"update", watch_update, METH_NOARGS, NULL}, {0}};

static PyTypeObject watch_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shapegrad.core._dispatch.Watch",
    .tp_basicsize = sizeof(Watch),
    .tp_itemsize = sizeof(Watched),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = watch_new,
    .tp_dealloc = watch_dealloc,
    .tp_traverse = watch_traverse,
    .tp_clear = watch_clear,
    .tp_methods = watch_methods,
};
