// The extension module of one instruction set: every family's kernels, in a capsule for the runtime.
#include <Python.h>

#include "kernel.h"

extern const sg_kernel *const sg_basic_kernels[], *const sg_vision_kernels[], *const sg_sequence_kernels[],
                                                                                  *const sg_optim_kernels[];

const sg_runtime_services *sg_runtime;

static const sg_kernel *const *const families[] = {
    sg_basic_kernels, sg_vision_kernels, sg_sequence_kernels, sg_optim_kernels, NULL,
};
static sg_library library = {families, &sg_runtime};

// The build defines SG_MODULE_NAME and SG_MODULE_INIT.
PyMODINIT_FUNC SG_MODULE_INIT(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = SG_MODULE_NAME, .m_size = -1};
    PyObject *capsule = PyCapsule_New(&library, SG_LIBRARY_CAPSULE, NULL);
    PyObject *module = capsule ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddObjectRef(module, "kernels", capsule) < 0)
        Py_CLEAR(module);
    Py_XDECREF(capsule);
    return module;
}
