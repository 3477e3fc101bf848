/* What is known of one block of memory: when it was written, who else can reach it, and where its newest values are.
 * storage.py explains the rules. All of it runs under the GIL. */
#pragma once

#include "objects.h"

typedef struct {
    PyObject ob_base;
    PyObject *memory;  /* The array that owns it. Borrowed, and NULL once that is freed. */
    PyObject *key;     /* Its `id`. */
    PyObject *weakref; /* Calls this storage when the memory is freed. */
    PyObject *copies;  /* NULL or None, or else those on devices, with the methods `fetch` and `drop`. */
    int64_t written;   /* When an op last wrote to it, by the clock. */
    int64_t version;   /* Grows whenever its values may have changed, by any means. */
    Py_ssize_t leases, writable_leases, borrowings;
    char is_foreign; /* Whether it came from outside, where somebody may still hold it. */
} Storage;

/* The base of an array that crosses the border, either way. NumPy keeps it for as long as any view of that array. */
typedef struct {
    PyObject ob_base;
    PyObject *memory;
    Storage *storage;
    enum { BORROWED, READ_ONLY, WRITABLE } kind;
} Lease;

static PyTypeObject storage_type, lease_type;
static PyObject *storages, *stale; /* Both by the memory's `id`. The second has those whose newest values are away. */
static PyObject *fetch_name, *drop_name;
static int64_t now, last_write;

static PyObject *owner(PyObject *array) {
    for (PyObject *base; array && PyArray_Check(array) && (base = PyArray_BASE((PyArrayObject *)array)); array = base) {
        if (Py_IS_TYPE(base, &lease_type))
            return ((Lease *)base)->memory;
        if (!PyArray_Check(base))
            break;
    }
    return array;
}

static PyObject *not_an_array(PyObject *value) {
    return PyErr_Format(PyExc_TypeError, "expected an array, not %s", Py_TYPE(value)->tp_name);
}

/* Returns a borrowed reference, or NULL, with an error set only if there was one. */
static Storage *look_up(PyObject *table, PyObject *array) {
    PyObject *key = PyLong_FromVoidPtr(owner(array)), *found = key ? PyDict_GetItemWithError(table, key) : NULL;
    Py_XDECREF(key);
    return found && Py_IS_TYPE(found, &storage_type) ? (Storage *)found : NULL;
}

/* Returns a new reference. It takes an array, or its storage. */
static Storage *storage_of(PyObject *array) {
    if (Py_IS_TYPE(array, &storage_type))
        return (Storage *)Py_NewRef(array);
    if (!PyArray_Check(array))
        return (Storage *)not_an_array(array);
    Storage *storage = look_up(storages, array);
    if (storage || PyErr_Occurred())
        return (Storage *)Py_XNewRef((PyObject *)storage);
    if (!(storage = (Storage *)storage_type.tp_alloc(&storage_type, 0)))
        return NULL;
    storage->memory = owner(array);
    storage->key = PyLong_FromVoidPtr(storage->memory);
    storage->weakref = storage->key ? PyWeakref_NewRef(storage->memory, (PyObject *)storage) : NULL;
    /* Making the reference may have collected garbage, and so have run code that asked for this storage too. */
    PyObject *kept =
        storage->weakref ? Py_XNewRef(PyDict_SetDefault(storages, storage->key, (PyObject *)storage)) : NULL;
    if (kept != (PyObject *)storage)
        Py_CLEAR(storage->weakref);
    Py_DECREF(storage);
    return (Storage *)kept;
}

static int tell_copies(Storage *storage, PyObject *method) {
    if (!storage->copies || storage->copies == Py_None)
        return 0;
    PyObject *copies = Py_NewRef(storage->copies), *answer = PyObject_CallMethodNoArgs(copies, method);
    Py_DECREF(copies);
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

/* Brings the newest values of an array's memory to the host. While all are there, that costs one comparison. */
static int fetch(PyObject *array) {
    if (PyDict_GET_SIZE(stale) == 0)
        return 0;
    Storage *storage = look_up(stale, array);
    return storage ? tell_copies(storage, fetch_name) : PyErr_Occurred() ? -1 : 0;
}

static void stamp(Storage *storage) {
    storage->written = last_write = ++now;
    storage->version++;
}

/* The host writes, perhaps to a part: it needs the rest first, and no other copy is of use afterwards. */
static int mark_written(PyObject *array) {
    Storage *storage = storage_of(array);
    int outcome = storage ? tell_copies(storage, drop_name) : -1;
    if (outcome == 0)
        stamp(storage);
    Py_XDECREF(storage);
    return outcome;
}

/* Whether an array's base is bytes that nothing else refers to, as pickle leaves them. */
static int is_private_buffer(PyObject *base) {
    if (PyMemoryView_Check(base) && Py_REFCNT(base) == 1 && Py_REFCNT(((PyMemoryViewObject *)base)->mbuf) == 1)
        base = PyMemoryView_GET_BASE(base);
    return base && (PyBytes_CheckExact(base) || PyByteArray_CheckExact(base)) && Py_REFCNT(base) == 1;
}

/* Foreign memory becomes ours when nothing refers to it but our own leases. Nobody can get at it after that. */
static int has_foreign_owner(Storage *storage) {
    PyArrayObject *memory = (PyArrayObject *)storage->memory;
    if (!memory)
        return 0;
    if (!PyArray_CHKFLAGS(memory, NPY_ARRAY_OWNDATA)) {
        PyObject *base = PyArray_BASE(memory);
        if (base && PyBytes_CheckExact(base) && !PyArray_ISWRITEABLE(memory))
            return 0;
        if (!base || !is_private_buffer(base))
            return storage->is_foreign = 1;
    }
    if (storage->is_foreign && Py_REFCNT(memory) == storage->leases + storage->borrowings) {
        storage->is_foreign = 0;
        storage->version++;
    }
    return storage->is_foreign;
}

static int is_volatile(Storage *storage) { return storage->writable_leases > 0 || has_foreign_owner(storage); }

static PyObject *storage_is_volatile(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(is_volatile((Storage *)self));
}

static PyObject *storage_is_exposed(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((Storage *)self)->leases > 0 || has_foreign_owner((Storage *)self));
}

static PyObject *storage_memory(PyObject *self, void *Py_UNUSED(closure)) {
    PyObject *memory = ((Storage *)self)->memory;
    return Py_NewRef(memory && Py_REFCNT(memory) > 0 ? memory : Py_None);
}

/* The weak reference's callback. It runs no Python code, in which Ctrl-C would leave this id to the next array. */
static PyObject *storage_forget(PyObject *self, PyObject *Py_UNUSED(args), PyObject *Py_UNUSED(keywords)) {
    Storage *storage = (Storage *)self;
    storage->memory = NULL;
    PyObject *tables[] = {stale, storages};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(tables); i++)
        if (PyDict_GetItemWithError(tables[i], storage->key) == self && PyDict_DelItem(tables[i], storage->key) < 0)
            return NULL;
    Py_CLEAR(storage->copies);
    Py_RETURN_NONE;
}

static void storage_dealloc(PyObject *self) {
    Storage *storage = (Storage *)self;
    Py_XDECREF(storage->key);
    Py_XDECREF(storage->weakref);
    Py_XDECREF(storage->copies);
    Py_TYPE(self)->tp_free(self);
}

static PyGetSetDef storage_properties[] = {
    {"is_volatile", storage_is_volatile, NULL, NULL, NULL},
    {"is_exposed", storage_is_exposed, NULL, NULL, NULL},
    {"memory", storage_memory, NULL, NULL, NULL},
    {0},
};

static PyMemberDef storage_members[] = {
    {"copies", T_OBJECT, offsetof(Storage, copies), 0, NULL},
    {"key", T_OBJECT, offsetof(Storage, key), READONLY, NULL},
    {0},
};

static PyTypeObject storage_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shapegrad.core._dispatch.Storage",
    .tp_basicsize = sizeof(Storage),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = storage_dealloc,
    .tp_call = storage_forget,
    .tp_getset = storage_properties,
    .tp_members = storage_members,
};

/* Returns a borrowed reference to a tensor's array, with its newest values. */
static PyArrayObject *values_of(PyObject *tensor) {
    PyArrayObject *array = array_of(tensor);
    if (!array || PyDict_GET_SIZE(stale) == 0)
        return array;
    Py_INCREF(array);
    int outcome = fetch((PyObject *)array);
    int is_same = *slot(tensor, DATA) == (PyObject *)array; /* Other threads have run. */
    Py_DECREF(array);
    return outcome < 0 ? NULL : is_same ? array : values_of(tensor);
}

static PyObject *unwrap(PyObject *tensor) { return Py_XNewRef((PyObject *)values_of(tensor)); }

/* The addresses that an array's elements take, from the first to the one past the last. */
static void find_span(PyArrayObject *array, char **start, char **stop) {
    *start = *stop = PyArray_BYTES(array);
    if (PyArray_SIZE(array) == 0)
        return;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        *(PyArray_STRIDE(array, axis) < 0 ? start : stop) +=
            PyArray_STRIDE(array, axis) * (PyArray_DIM(array, axis) - 1);
    *stop += PyArray_ITEMSIZE(array);
}

static PyObject *py_span(PyObject *Py_UNUSED(module), PyObject *array) {
    char *start, *stop;
    if (!PyArray_Check(array))
        return not_an_array(array);
    find_span((PyArrayObject *)array, &start, &stop);
    return Py_BuildValue("nnn", (Py_ssize_t)start, (Py_ssize_t)stop, (Py_ssize_t)PyArray_DATA((PyArrayObject *)array));
}

static PyObject *py_owner(PyObject *Py_UNUSED(module), PyObject *array) { return Py_NewRef(owner(array)); }

static PyObject *py_storage_of(PyObject *Py_UNUSED(module), PyObject *array) { return (PyObject *)storage_of(array); }

static PyObject *py_tick(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) { return PyLong_FromLongLong(++now); }

static PyObject *py_last_write(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    return PyLong_FromLongLong(last_write);
}

static PyObject *py_fetch(PyObject *Py_UNUSED(module), PyObject *const *arrays, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (fetch(arrays[i]) < 0)
            return NULL;
    Py_RETURN_NONE;
}

static PyObject *py_mark_written(PyObject *Py_UNUSED(module), PyObject *const *arrays, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (mark_written(arrays[i]) < 0)
            return NULL;
    Py_RETURN_NONE;
}

static PyObject *py_mark_written_away(PyObject *Py_UNUSED(module), PyObject *const *arrays, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) {
        Storage *storage = storage_of(arrays[i]);
        if (!storage)
            return NULL;
        stamp(storage);
        Py_DECREF(storage);
    }
    Py_RETURN_NONE;
}

static PyObject *py_written_since(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "written_since() takes an array and a time");
    int64_t time = PyLong_AsLongLong(args[1]);
    Storage *storage = last_write > time && !PyErr_Occurred() ? look_up(storages, args[0]) : NULL;
    return PyErr_Occurred() ? NULL : PyBool_FromLong(storage && storage->written > time);
}
