// Reads Python's objects without running their code, and checks many such reads in nanoseconds each.
// _reads.pyi says what each function does.
#define PY_SSIZE_T_CLEAN
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <Python.h>
#include <numpy/arrayobject.h>
#include <stdbool.h>
#include <structmember.h>

static PyObject *absent;

// Each getter takes an owner and a key, which some ignore.
#define GETTER(name)                                                                                               \
    static PyObject *name##_of(PyObject *owner, PyObject *key);                                                    \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {                  \
        return count == 2 ? name##_of(args[0], args[1]) : PyErr_Format(PyExc_TypeError, "expected two arguments"); \
    }                                                                                                              \
    static PyObject *name##_of(PyObject *owner, __attribute__((unused)) PyObject *key)

static PyObject *or_absent(PyObject *borrowed) { return Py_NewRef(borrowed ? borrowed : absent); }

static PyObject *wrong_owner(void) { return PyErr_Format(PyExc_TypeError, "the owner is of another type"); }

GETTER(item) {
    if (PyDict_Check(owner)) {
        PyObject *found = PyDict_GetItemWithError(owner, key);
        return found || !PyErr_Occurred() ? or_absent(found) : NULL;
    }
    if (!PyList_Check(owner) && !PyTuple_Check(owner))
        return wrong_owner();
    Py_ssize_t index = PyLong_AsSsize_t(key), length = Py_SIZE(owner);
    if (index == -1 && PyErr_Occurred())
        return NULL;
    index += index < 0 ? length : 0;
    return or_absent(0 <= index && index < length ? PySequence_Fast_ITEMS(owner)[index] : NULL);
}

GETTER(slot) {
    if (!Py_IS_TYPE(key, &PyMemberDescr_Type) && !Py_IS_TYPE(key, &PyGetSetDescr_Type))
        return PyErr_Format(PyExc_TypeError, "the key is no slot");
    PyObject *found = Py_TYPE(key)->tp_descr_get(key, owner, (PyObject *)Py_TYPE(owner));
    if (found || !PyErr_ExceptionMatches(PyExc_AttributeError))
        return found;
    PyErr_Clear();
    return or_absent(NULL);
}

// A subclass's own methods have no say, since their instructions are followed.
static PyTypeObject *native_base(PyObject *owner) {
    PyTypeObject *base = Py_TYPE(owner);
    while (!PyType_HasFeature(base, Py_TPFLAGS_IMMUTABLETYPE))
        base = base->tp_base;
    return base;
}

GETTER(contents) {
    getiterfunc iterate = native_base(owner)->tp_iter;
    PyObject *items = iterate ? iterate(owner) : wrong_owner(), *found = items ? PySequence_Tuple(items) : NULL;
    Py_XDECREF(items);
    return found;
}

static Py_ssize_t size_of(PyObject *owner) {
    PyTypeObject *base = native_base(owner);
    lenfunc function = base->tp_as_sequence ? base->tp_as_sequence->sq_length : NULL;
    return PyDict_Check(owner) ? PyDict_GET_SIZE(owner) : function ? function(owner) : (wrong_owner(), -1);
}

GETTER(length) {
    Py_ssize_t size = size_of(owner);
    return size < 0 ? NULL : PyLong_FromSsize_t(size);
}

GETTER(is_filled) {
    Py_ssize_t size = size_of(owner);
    return size < 0 ? NULL : PyBool_FromLong(size > 0);
}

GETTER(has) {
    int outcome = PyDict_Check(owner)     ? PyDict_Contains(owner, key)
                  : PyAnySet_Check(owner) ? PySet_Contains(owner, key)
                                          : (wrong_owner(), -1);
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

GETTER(cell) { return PyCell_Check(owner) ? or_absent(PyCell_GET(owner)) : wrong_owner(); }

GETTER(kind) { return Py_NewRef(Py_TYPE(owner)); }

GETTER(attributes) {
    PyTypeObject *type = Py_TYPE(owner);
    bool has_dict = type->tp_dictoffset != 0 || PyType_HasFeature(type, Py_TPFLAGS_MANAGED_DICT);
    return has_dict && !PyType_Check(owner) ? PyObject_GenericGetDict(owner, NULL) : or_absent(NULL);
}

GETTER(lookup) {
    if (!PyType_Check(owner) || !PyUnicode_Check(key))
        return wrong_owner();
    return or_absent(_PyType_Lookup((PyTypeObject *)owner, key));
}

GETTER(layout) {
    if (!PyArray_Check(owner))
        return wrong_owner();
    PyArrayObject *array = (PyArrayObject *)owner;
    int rank = PyArray_NDIM(array);
    npy_intp words[1 + 2 * NPY_MAXDIMS];
    npy_intp size = PyArray_ITEMSIZE(array) ? PyArray_ITEMSIZE(array) : 1;
    words[0] = (PyArray_FLAGS(array) & NPY_ARRAY_BEHAVED) | !PyArray_ISNOTSWAPPED(array) | PyArray_TYPE(array) << 16;
    bool is_empty = PyArray_SIZE(array) == 0;
    for (int axis = 0; axis < rank; axis++) {
        npy_intp stride = PyArray_DIM(array, axis) > 1 && !is_empty ? PyArray_STRIDE(array, axis) : 0;
        words[0] |= stride % size != 0;
        words[1 + axis] = PyArray_DIM(array, axis);
        words[1 + rank + axis] = stride / size;
    }
    return PyArray_IntTupleFromIntp(1 + 2 * rank, words);
}

static int have_same_bytes(PyObject *left, PyObject *right) {
    Py_buffer first, second;
    if (PyObject_GetBuffer(left, &first, PyBUF_SIMPLE) < 0)
        return -1;
    int outcome = PyObject_GetBuffer(right, &second, PyBUF_SIMPLE);
    if (outcome == 0) {
        outcome = first.len == second.len && memcmp(first.buf, second.buf, (size_t)first.len) == 0;
        PyBuffer_Release(&second);
    }
    PyBuffer_Release(&first);
    return outcome;
}

static int are_same(PyObject *left, PyObject *right) {
    if (left == right)
        return 1;
    if (Py_TYPE(left) != Py_TYPE(right))
        return 0;
    if (PyLong_CheckExact(left) || PyUnicode_CheckExact(left) || PyBytes_CheckExact(left) || PyRange_Check(left))
        return PyObject_RichCompareBool(left, right, Py_EQ);
    if (PyFloat_CheckExact(left))
        return memcmp(&((PyFloatObject *)left)->ob_fval, &((PyFloatObject *)right)->ob_fval, sizeof(double)) == 0;
    if (PyComplex_CheckExact(left))
        return memcmp(&((PyComplexObject *)left)->cval, &((PyComplexObject *)right)->cval, sizeof(Py_complex)) == 0;
    if (PyArray_IsScalar(left, Number))
        return have_same_bytes(left, right);
    if (PySlice_Check(left)) {
        PySliceObject *a = (PySliceObject *)left, *b = (PySliceObject *)right;
        int outcome = are_same(a->start, b->start);
        outcome = outcome == 1 ? are_same(a->stop, b->stop) : outcome;
        return outcome == 1 ? are_same(a->step, b->step) : outcome;
    }
    if (!PyTuple_Check(left) || Py_TYPE(left)->tp_dictoffset != 0 || Py_SIZE(left) != Py_SIZE(right))
        return 0;
    if (Py_EnterRecursiveCall(" while comparing tuples"))
        return -1;
    int outcome = 1;
    for (Py_ssize_t i = 0; outcome == 1 && i < Py_SIZE(left); i++)
        outcome = are_same(PyTuple_GET_ITEM(left, i), PyTuple_GET_ITEM(right, i));
    Py_LeaveRecursiveCall();
    return outcome;
}

GETTER(same) {
    int outcome = are_same(owner, key);
    return outcome < 0 ? NULL : PyBool_FromLong(outcome);
}

static PyObject *is_generic_getattr(PyObject *Py_UNUSED(module), PyObject *method) {
    return PyBool_FromLong(Py_IS_TYPE(method, &PyWrapperDescr_Type) &&
                           ((PyWrapperDescrObject *)method)->d_wrapped == (void *)PyObject_GenericGetAttr);
}

typedef struct {
    PyObject *getter, *arguments[2], *expected; // Borrowed from `Table.rows`.
    PyObject **place;                           // Where the owner keeps what the getter reads, if that is fixed.
    uint64_t version;                           // Of the owner, when the row last held.
} row;

typedef struct {
    PyObject_VAR_HEAD PyObject *rows;
    Py_ssize_t suspect; // The row that failed last, which is the likeliest to fail again.
    row items[];
} Table;

// Returns a number that any change to the owner changes, or 0. Later Pythons keep none for a dict.
static uint64_t version_of(PyObject *owner) {
#if PY_VERSION_HEX < 0x030C0000
    if (PyDict_CheckExact(owner))
        return ((PyDictObject *)owner)->ma_version_tag;
#endif
    return PyType_Check(owner) ? ((PyTypeObject *)owner)->tp_version_tag : 0;
}

static int holds(row *row) {
    if (row->place && *row->place == row->expected)
        return 1;
    uint64_t version = version_of(row->arguments[0]);
    if (version != 0 && version == row->version)
        return 1;
    PyObject *found = PyObject_Vectorcall(row->getter, row->arguments, 2, NULL);
    int outcome = !found ? -1 : found == row->expected ? 1 : are_same(found, row->expected);
    Py_XDECREF(found);
    row->version = outcome == 1 ? version : 0;
    return outcome;
}

static PyObject *first_failure(PyObject *self, PyObject *Py_UNUSED(argument)) {
    Table *table = (Table *)self;
    Py_ssize_t suspect = table->suspect;
    int outcome = suspect < Py_SIZE(table) ? holds(&table->items[suspect]) : 1;
    for (Py_ssize_t i = 0; outcome == 1 && i < Py_SIZE(table); i++)
        if ((outcome = holds(&table->items[i])) != 1)
            table->suspect = suspect = i;
    return outcome < 0 ? NULL : outcome ? Py_NewRef(Py_None) : PyLong_FromSsize_t(suspect);
}

static bool is_getter(PyObject *getter, PyObject *(*function)(PyObject *, PyObject *const *, Py_ssize_t)) {
    return PyCFunction_Check(getter) && PyCFunction_GET_FUNCTION(getter) == (PyCFunction)(void (*)(void))function;
}

static PyObject **place_of_slot(PyObject *owner, PyObject *key) {
    if (Py_IS_TYPE(key, &PyMemberDescr_Type) && PyObject_TypeCheck(owner, PyDescr_TYPE(key))) {
        const PyMemberDef *member = ((PyMemberDescrObject *)key)->d_member;
        return member->type == T_OBJECT_EX ? (PyObject **)((char *)owner + member->offset) : NULL;
    }
    if (!PyFunction_Check(owner) || !Py_IS_TYPE(key, &PyGetSetDescr_Type))
        return NULL;
    PyFunctionObject *function = (PyFunctionObject *)owner;
    const char *name = ((PyGetSetDescrObject *)key)->d_getset->name;
    return !strcmp(name, "__code__")       ? &function->func_code
           : !strcmp(name, "__defaults__") ? &function->func_defaults
                                           : NULL;
}

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    PyObject *rows;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &rows))
        return NULL;
    Table *table = (Table *)type->tp_alloc(type, PyTuple_GET_SIZE(rows));
    if (table)
        table->rows = Py_NewRef(rows);
    for (Py_ssize_t i = 0; table && i < Py_SIZE(table); i++) {
        row *row = &table->items[i];
        if (!PyArg_UnpackTuple(PyTuple_GET_ITEM(rows, i), "a row", 4, 4, &row->getter, &row->arguments[0],
                               &row->arguments[1], &row->expected))
            Py_CLEAR(table);
        else if (is_getter(row->getter, slot))
            row->place = place_of_slot(row->arguments[0], row->arguments[1]);
        else if (is_getter(row->getter, kind))
            row->place = (PyObject **)&row->arguments[0]->ob_type;
    }
    return (PyObject *)table;
}

static int table_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((Table *)self)->rows);
    return 0;
}

static void table_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Table *)self)->rows);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef table_methods[] = {{"first_failure", first_failure, METH_NOARGS, NULL}, {0}};

static PyTypeObject table_type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "shapegrad.graph.python._reads.Table",
    .tp_basicsize = sizeof(Table),
    .tp_itemsize = sizeof(row),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_new = table_new,
    .tp_dealloc = table_dealloc,
    .tp_traverse = table_traverse,
    .tp_methods = table_methods,
};

#define FAST(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyMethodDef functions[] = {
    FAST(item),
    FAST(contents),
    FAST(length),
    FAST(is_filled),
    FAST(has),
    FAST(slot),
    FAST(cell),
    FAST(kind),
    FAST(attributes),
    FAST(lookup),
    FAST(layout),
    FAST(same),
    {"is_generic_getattr", is_generic_getattr, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_reads", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__reads(void) {
    import_array();
    PyObject *module = PyModule_Create(&definition);
    if (module && (!(absent = PyObject_CallNoArgs((PyObject *)&PyBaseObject_Type)) ||
                   PyModule_AddObjectRef(module, "ABSENT", absent) < 0 || PyModule_AddType(module, &table_type) < 0))
        Py_CLEAR(module);
    return module;
}
