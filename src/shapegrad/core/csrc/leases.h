/* Arrays that cross the border: those that we lend to NumPy's users, and those that we borrow from them. */
#pragma once

#include "storage.h"

static int allow_writes(Lease *lease) {
    if (lease->kind != READ_ONLY)
        return 0;
    lease->kind = WRITABLE;
    lease->storage->writable_leases++;
    return tell_copies(lease->storage, drop_name);
}

static void lease_dealloc(PyObject *self) {
    Lease *lease = (Lease *)self;
    Storage *storage = lease->storage;
    *(lease->kind == BORROWED ? &storage->borrowings : &storage->leases) -= 1;
    storage->writable_leases -= lease->kind == WRITABLE;
    storage->version += lease->kind == WRITABLE;
    Py_DECREF(lease->memory);
    Py_DECREF(storage);
    Py_TYPE(self)->tp_free(self);
}

/* NumPy asks for a writable buffer, and never looks into it, before it lets an array be made writable. */
static int lease_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    static char nothing[1];
    Lease *lease = (Lease *)self;
    int is_writable = PyArray_ISWRITEABLE((PyArrayObject *)lease->memory);
    if (is_writable && (flags & PyBUF_WRITABLE) && allow_writes(lease) < 0)
        return -1;
    return PyBuffer_FillInfo(buffer, self, nothing, 0, !is_writable, flags);
}

static PyTypeObject lease_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shapegrad.core._dispatch.Lease",
    .tp_basicsize = sizeof(Lease),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = lease_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = lease_get_buffer},
};

/* Returns another array like `source`, whose base is a new lease. */
static PyArrayObject *leased(PyObject *source, int kind, int is_writable) {
    if (!PyArray_Check(source))
        return (PyArrayObject *)PyErr_Format(PyExc_TypeError, "expected an array, not %s", Py_TYPE(source)->tp_name);
    Storage *storage = storage_of(source);
    Lease *lease = storage ? PyObject_New(Lease, &lease_type) : NULL;
    if (!lease) {
        Py_XDECREF(storage);
        return NULL;
    }
    lease->memory = Py_NewRef(storage->memory), lease->storage = storage, lease->kind = kind;
    *(kind == BORROWED ? &storage->borrowings : &storage->leases) += 1;
    PyArrayObject *like = (PyArrayObject *)source;
    PyObject *array = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(like)), PyArray_NDIM(like), PyArray_DIMS(like),
        PyArray_STRIDES(like), PyArray_DATA(like), is_writable ? PyArray_FLAGS(like) & NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!array)
        Py_DECREF(lease);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)lease) < 0)
        Py_CLEAR(array);
    return (PyArrayObject *)array;
}

static PyObject *py_lend(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "lend() takes an array, and whether it may be written");
    PyArrayObject *array = leased(args[0], READ_ONLY, args[1] == Py_True);
    if (array && (PyArray_ISWRITEABLE(array) ? allow_writes((Lease *)PyArray_BASE(array)) : fetch(args[0])) < 0)
        Py_CLEAR(array);
    return (PyObject *)array;
}

static int is_leased(PyObject *array) {
    while (array && PyArray_Check(array))
        array = PyArray_BASE((PyArrayObject *)array);
    return array && Py_IS_TYPE(array, &lease_type);
}

static PyObject *py_borrow(PyObject *Py_UNUSED(module), PyObject *source) {
    PyArrayObject *array = leased(source, BORROWED, 1);
    if (array && !is_leased(source)) { /* Otherwise it comes back to us, and the first lease tells who has it. */
        Storage *storage = ((Lease *)PyArray_BASE(array))->storage;
        storage->is_foreign = 1;
        if (tell_copies(storage, drop_name) < 0)
            Py_CLEAR(array);
    }
    return (PyObject *)array;
}
