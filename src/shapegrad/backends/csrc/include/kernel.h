// What a kernel is, and what the runtime does for it.
//
// A kernel is compiled once per instruction set and precision (see real.h). It never sees Python: it gets validated
// windows on memory, and numbers. `signature` and `check` run once, when a program is built. After them `run` must be
// unable to leave its operands, whatever they hold and however they overlap. So it checks an index read from memory at
// the place where it uses it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SG_INLINE static inline __attribute__((always_inline))

enum {
    SG_MAX_RANK = 8,      // Lowerings merge axes first, so tensors may have more.
    SG_MAX_OPERANDS = 64, // One bit each in `sg_call.written`.
    SG_MAX_THREADS = 256,
};

typedef enum {
    SG_BOOL,
    SG_INT8,
    SG_UINT8,
    SG_INT16,
    SG_UINT16,
    SG_FLOAT16,
    SG_BFLOAT16,
    SG_INT32,
    SG_UINT32,
    SG_FLOAT32,
    SG_INT64,
    SG_UINT64,
    SG_FLOAT64,
    SG_COMPLEX64,
    SG_COMPLEX128,
    SG_DTYPE_COUNT,
} sg_dtype;

SG_INLINE int sg_item_size(sg_dtype dtype) {
    return dtype <= SG_UINT8 ? 1 : dtype <= SG_BFLOAT16 ? 2 : dtype <= SG_FLOAT32 ? 4 : dtype <= SG_COMPLEX64 ? 8 : 16;
}

SG_INLINE bool sg_is_narrow(sg_dtype dtype) { return dtype == SG_FLOAT16 || dtype == SG_BFLOAT16; }

// An operand. Every element is in bounds and aligned for its dtype, and no more than that: use unaligned vector loads.
// The product of its non-zero sizes is below 2^48.
typedef struct {
    void *data;             // NULL for an optional operand that is absent.
    const int64_t *shape;   // Sizes may be 0.
    const int64_t *strides; // In elements. May be negative or 0; always 0 on an axis of size 1.
    int64_t size;           // The number of elements.
    int rank;
    sg_dtype dtype;
} sg_array;

// One step of a program. In `check`, `data` only tells present from absent, and must not be read through.
typedef struct sg_call {
    const sg_array *operands;
    const int64_t *integers;
    const double *reals;
    int operand_count, integer_count, real_count;
    uint64_t written; // Bit i: operand i is written. Set from the signature; a kernel without one sets it in `check`.
    struct sg_status *status;
    sg_dtype precision; // Of the library that the kernel is from.
} sg_call;

// `signature` lists the operands, separated by commas: "out real[rows width] dense, in real[width] dense optional".
//   in | out   whether the kernel writes it (it may read an `out` too)
//   dtype      bool u8 i32 u32 i64 u64 f32 f64, real (the call's precision), or any
//   [sizes]    a name is one size across all operands, a number is itself, `_` is any size; `[...]` is any shape
//   dense      C-contiguous (so compute its offsets from the shape)
//   inner      the last axis has stride 1, or size 1 or less
//   optional   may be None in Python
// A last entry `...` leaves any further operands to `check`.
typedef struct {
    const char *name;
    const char *signature;               // NULL leaves the operands, their presence included, to `check`.
    int integers, reals;                 // How many it takes; SG_ANY_COUNT leaves that to `check`.
    const char *(*check)(sg_call *call); // Optional. Returns what is wrong, or NULL.
    void (*run)(const sg_call *call);    // Runs without the GIL, in the mode of float_mode.h.
} sg_kernel;

enum { SG_ANY_COUNT = -1 };

// For use in `check`.
#define SG_REQUIRE(condition)  \
    do {                       \
        if (!(condition))      \
            return #condition; \
    } while (0)

// The same for a part of a check, which returns what is wrong.
#define SG_REQUIRE_OK(check)         \
    do {                             \
        const char *wrong = (check); \
        if (wrong)                   \
            return wrong;            \
    } while (0)

typedef enum { SG_OK, SG_INDEX_ERROR, SG_VALUE_ERROR, SG_MEMORY_ERROR, SG_LINALG_ERROR, SG_INTERRUPTED } sg_error;

// `scratch` is this thread's own, 64-byte aligned and uninitialised. It lasts until the task returns.
typedef void (*sg_task)(const void *context, int64_t index, void *scratch);

typedef struct {
    void (*parallel)(const sg_call *call, int64_t count, bool serial, size_t scratch_bytes, sg_task task,
                     const void *context);
    void (*fail)(const sg_call *call, sg_error error, const char *format, ...) __attribute__((format(printf, 3, 4)));
    int (*thread_count)(void);
    void *(*thread_memory)(void); // This thread's own: SG_PACKING_BYTES, then SG_CHAIN_BYTES.
} sg_runtime_services;

enum { SG_PACKING_BYTES = 528 * 1024, SG_CHAIN_BYTES = 256 * 1024 };

extern const sg_runtime_services *sg_runtime;

// Work is counted in elements streamed through, or in multiply-adds / 16. Below this, a second thread does not pay.
enum { SG_PARALLEL_WORK = 32 * 1024 };

// Runs task(context, index, scratch) for every index below `count`, and returns when all have finished.
// Any thread may take any index, so results must depend on the index alone: keep partial sums per index, in a
// temporary operand. Inside a task it runs serially. If the call has failed (no memory for `scratch_bytes`, Ctrl-C,
// `sg_fail`), the remaining tasks are skipped.
SG_INLINE void sg_parallel(const sg_call *call, int64_t count, int64_t work, size_t scratch_bytes, sg_task task,
                           const void *context) {
    sg_runtime->parallel(call, count, work < SG_PARALLEL_WORK, scratch_bytes, task, context);
}

// Makes the program raise once this step returns: sg_fail(call, SG_INDEX_ERROR, "label %lld ...", (long long)label).
// Safe from any task; the first failure is kept.
#define sg_fail(...) sg_runtime->fail(__VA_ARGS__)

SG_INLINE int sg_thread_count(void) { return sg_runtime->thread_count(); }

SG_INLINE int64_t sg_lesser(int64_t a, int64_t b) { return a < b ? a : b; }
SG_INLINE int64_t sg_greater(int64_t a, int64_t b) { return a > b ? a : b; }
SG_INLINE int64_t sg_divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
SG_INLINE int64_t sg_round_up(int64_t a, int64_t b) { return sg_divide_up(a, b) * b; }

// Where part `index` starts, of `total` items cut into `parts` nearly equal runs. Part `parts` starts at `total`.
SG_INLINE int64_t sg_part_start(int64_t total, int64_t parts, int64_t index) {
    return index * (total / parts) + sg_lesser(index, total % parts);
}

// The offset of element `index`, counted in C order, of an operand's first `axes` axes.
SG_INLINE int64_t sg_offset(const sg_array *array, int axes, int64_t index) {
    int64_t offset = 0;
    for (int axis = axes - 1; axis > 0; axis--) {
        offset += index % array->shape[axis] * array->strides[axis];
        index /= array->shape[axis];
    }
    return axes > 0 ? offset + index * array->strides[0] : 0;
}

static inline bool sg_same_shape(const sg_array *a, const sg_array *b) {
    bool same = a->rank == b->rank;
    for (int axis = 0; same && axis < a->rank; axis++)
        same = a->shape[axis] == b->shape[axis];
    return same;
}

static inline bool sg_is_dense(const sg_array *array) {
    int64_t expected = 1;
    for (int axis = array->rank - 1; axis >= 0 && array->size > 0; axis--) {
        if (array->shape[axis] > 1 && array->strides[axis] != expected)
            return false;
        expected *= array->shape[axis];
    }
    return true;
}

// What the module of an instruction set and a precision hands to the runtime. Each family's table ends with NULL.
typedef struct {
    const sg_kernel *const *const *families;
    const sg_runtime_services **runtime;
} sg_library;

#define SG_LIBRARY_CAPSULE "shapegrad.kernels"
