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

/* Takes a new array on the memory of `storage`, or NULL, and returns it with a new lease for its base. */
static PyArrayObject *leased(PyObject *array, Storage *storage, int kind) {
    Lease *lease = array ? PyObject_New(Lease, &lease_type) : NULL;
    if (lease) {
        lease->memory = Py_NewRef(storage->memory), lease->storage = (Storage *)Py_NewRef(storage), lease->kind = kind;
        *(kind == BORROWED ? &storage->borrowings : &storage->leases) += 1;
    }
    if (!lease || PyArray_SetBaseObject((PyArrayObject *)array, (PyObject *)lease) < 0)
        Py_CLEAR(array);
    return (PyArrayObject *)array;
}

static PyArrayObject *leased_like(PyObject *source, int kind, int may_write) {
    Storage *storage = PyArray_Check(source) ? storage_of(source) : (Storage *)not_an_array(source);
    if (!storage)
        return NULL;
    PyArrayObject *like = (PyArrayObject *)source;
    PyObject *view = PyArray_NewFromDescr(
        &PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(like)), PyArray_NDIM(like), PyArray_DIMS(like),
        PyArray_STRIDES(like), PyArray_DATA(like), may_write ? PyArray_FLAGS(like) & NPY_ARRAY_WRITEABLE : 0, NULL);
    PyArrayObject *array = leased(view, storage, kind);
    Py_DECREF(storage);
    return array;
}

static PyObject *py_view_at(PyObject *Py_UNUSED(module), PyObject *args) {
    Storage *storage;
    Py_ssize_t address;
    PyObject *sizes, *steps, *dtype;
    npy_intp shape[MAX_RANK], strides[MAX_RANK];
    if (!PyArg_ParseTuple(args, "O!nO!O!O!", &storage_type, &storage, &address, &PyTuple_Type, &sizes, &PyTuple_Type,
                          &steps, &PyArrayDescr_Type, &dtype))
        return NULL;
    int rank = PyArray_IntpFromSequence(sizes, shape, MAX_RANK);
    if (rank < 0 || rank > MAX_RANK || PyArray_IntpFromSequence(steps, strides, MAX_RANK) != rank || !storage->memory)
        return PyErr_Format(PyExc_ValueError, "this is no layout, or the memory has been freed");
    PyObject *view = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), rank, shape, strides,
                                          (void *)address, NPY_ARRAY_WRITEABLE, NULL);
    PyArrayObject *array = leased(view, storage, BORROWED);
    if (!array)
        return NULL;
    char *start, *stop, *first, *last;
    find_span(array, &start, &stop);
    find_span((PyArrayObject *)storage->memory, &first, &last);
    if (start == stop || (first <= start && stop <= last))
        return (PyObject *)array;
    Py_DECREF(array);
    return PyErr_Format(PyExc_ValueError, "the view lies outside the storage's memory");
}

static PyObject *py_lend(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "lend() takes an array, and whether it may be written");
    PyArrayObject *array = leased_like(args[0], READ_ONLY, args[1] == Py_True);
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
    PyArrayObject *array = leased_like(source, BORROWED, 1);
    if (array && !is_leased(source)) { /* Otherwise it comes back to us, and the first lease tells who has it. */
        Storage *storage = ((Lease *)PyArray_BASE(array))->storage;
        storage->is_foreign = 1;
        if (tell_copies(storage, drop_name) < 0)
            Py_CLEAR(array);
    }
    return (PyObject *)array;
}
