// The extension module of one instruction set and precision: every family's kernels, in a capsule for the runtime.
#include <Python.h>

#include "basic/chain.h"
#include "families.h"

const sg_runtime_services *sg_runtime;

static sg_library library = {sg_families, &sg_runtime};

static PyObject *operation_names(void) {
    PyObject *names = PyTuple_New(sg_operation_count);
    for (int i = 0; names && i < sg_operation_count; i++) {
        PyObject *name = PyUnicode_FromString(sg_operations[i].name);
        if (name)
            PyTuple_SET_ITEM(names, i, name);
        else
            Py_CLEAR(names);
    }
    return names;
}

static PyObject *kernel_names(void) {
    PyObject *names = PyFrozenSet_New(NULL);
    for (const sg_kernel *const *const *family = sg_families; *family; family++)
        for (const sg_kernel *const *kernel = *family; names && *kernel; kernel++) {
            PyObject *name = PyUnicode_FromString((*kernel)->name);
            if (!name || PySet_Add(names, name) < 0)
                Py_CLEAR(names);
            Py_XDECREF(name);
        }
    return names;
}

// The build defines SG_MODULE_NAME and SG_MODULE_INIT.
PyMODINIT_FUNC SG_MODULE_INIT(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = SG_MODULE_NAME, .m_size = -1};
    PyObject *capsule = PyCapsule_New(&library, SG_LIBRARY_CAPSULE, NULL);
    PyObject *operations = capsule ? operation_names() : NULL;
    PyObject *names = operations ? kernel_names() : NULL;
    PyObject *module = names ? PyModule_Create(&definition) : NULL;
    if (module &&
        (PyModule_AddObjectRef(module, "kernels", capsule) < 0 || PyModule_AddObjectRef(module, "names", names) < 0 ||
         PyModule_AddObjectRef(module, "chain_operations", operations) < 0))
        Py_CLEAR(module);
    Py_XDECREF(names);
    Py_XDECREF(operations);
    Py_XDECREF(capsule);
    return module;
}
