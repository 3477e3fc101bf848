// The extension module `_runtime`. It is built for the baseline CPU; the kernels are in one module per instruction set.
#define SG_IMPORTS_NUMPY
#include "program.h"

#include "allocator.h"
#include "pool.h"

PyObject *sg_layout_error, *sg_bounds_error, *sg_linalg_error;
PyArray_Descr *sg_dtypes[SG_DTYPE_COUNT];
const char *const sg_dtype_names[SG_DTYPE_COUNT] = {
    "bool",   "int8",    "uint8", "int16",  "uint16",  "float16",   "bfloat16",   "int32",
    "uint32", "float32", "int64", "uint64", "float64", "complex64", "complex128",
};

#if defined(__x86_64__)
#include <cpuid.h>

// Older versions of clang cannot ask __builtin_cpu_supports for it.
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

// The compiler's checks include whether the operating system saves the wider registers.
static PyObject *instruction_sets(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
#if defined(__x86_64__)
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !has_f16c())
        return Py_BuildValue("(s)", "portable");
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        return Py_BuildValue("(sss)", "avx512", "avx2", "portable");
    return Py_BuildValue("(ss)", "avx2", "portable");
#else
    return Py_BuildValue("(ss)", "neon", "portable");
#endif
}

static PyObject *set_thread_count(PyObject *Py_UNUSED(module), PyObject *argument) {
    long count = PyLong_AsLongAndOverflow(argument, &(int){0});
    if (count == -1 && PyErr_Occurred())
        return NULL;
    if (count < 1 || count > SG_MAX_THREADS)
        return PyErr_Format(PyExc_ValueError, "the number of threads must be from 1 to %d, not %R", SG_MAX_THREADS,
                            argument);
    sg_pool_resize((int)count);
    Py_RETURN_NONE;
}

static PyObject *thread_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    return PyLong_FromLong(sg_services.thread_count());
}

static PyObject *memory_use(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    sg_memory_use use = sg_allocator_use();
    return Py_BuildValue("(nnn)", (Py_ssize_t)use.live, (Py_ssize_t)use.cached, (Py_ssize_t)use.limit);
}

static PyObject *empty_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    sg_allocator_trim();
    Py_RETURN_NONE;
}

static PyObject *release_arena(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(argument)) {
    sg_release_shared_arena();
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "Return those that this CPU runs, fastest first."},
    {"set_thread_count", set_thread_count, METH_O, "Set how many threads kernels use, the caller included."},
    {"thread_count", thread_count, METH_NOARGS, "Return how many threads kernels use."},
    {"memory_use", memory_use, METH_NOARGS, "Return the allocator's bytes: in use, cached, and the most it caches."},
    {"release_arena", release_arena, METH_NOARGS, "Give the shared arena back, if it is large and idle."},
    {"empty_cache", empty_cache, METH_NOARGS, "Give the allocator's cached memory back."},
    {0},
};

static bool add_dtypes(PyObject *module) {
    PyObject *names = PyTuple_New(SG_DTYPE_COUNT);
    bool succeeded = names != NULL;
    for (int dtype = 0; succeeded && dtype < SG_DTYPE_COUNT; dtype++) {
        PyObject *name = PyUnicode_FromString(sg_dtype_names[dtype]);
        PyTuple_SET_ITEM(names, dtype, name);
        // NumPy knows bfloat16 only once ml_dtypes is imported, so the first program that has one looks it up.
        succeeded = name && (dtype == SG_BFLOAT16 || PyArray_DescrConverter(name, &sg_dtypes[dtype]));
    }
    succeeded = succeeded && PyModule_AddObjectRef(module, "DTYPES", names) == 0;
    Py_XDECREF(names);
    return succeeded;
}

static PyObject *import_from(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

PyMODINIT_FUNC PyInit__runtime(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_runtime", .m_size = -1, .m_methods = functions};
    import_array();
    if (!sg_pool_initialise())
        return PyErr_NoMemory();
    if (!sg_find_main_thread())
        return NULL;
    if (!(sg_bounds_error = import_from("shapegrad.shapes.errors", "BoundsError")) ||
        !(sg_linalg_error = import_from("numpy.linalg", "LinAlgError")))
        return NULL;
    sg_layout_error = PyErr_NewException("shapegrad.backends.native._runtime.LayoutError", PyExc_ValueError, NULL);
    PyObject *module = sg_layout_error && sg_allocator_initialise() ? PyModule_Create(&definition) : NULL;
    if (module && (!add_dtypes(module) || PyModule_AddType(module, &sg_program_type) < 0 ||
                   PyModule_AddObjectRef(module, "LayoutError", sg_layout_error) < 0 ||
                   PyModule_AddIntConstant(module, "MAX_RANK", SG_MAX_RANK) < 0 ||
                   PyModule_AddIntConstant(module, "MAX_OPERANDS", SG_MAX_OPERANDS) < 0 ||
                   PyModule_AddIntConstant(module, "MAX_THREADS", SG_MAX_THREADS) < 0))
        Py_CLEAR(module);
    return module;
}
