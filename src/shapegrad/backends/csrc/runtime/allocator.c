// A NumPy memory handler (NEP 49), so the arrays are ordinary ones in every way.
#include "allocator.h"

#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

enum {
    SMALLEST_CACHED = 16 << 10, // malloc reuses smaller blocks well, and changing handler takes longer than it does.
    SLACK_BYTES = 8 << 20,
    HUGE_PAGE = 2 << 20,
    LARGE_ARENA = 4 << 20,
    CLASSES_PER_DOUBLING = 4,
    CLASS_COUNT = 64 * CLASSES_PER_DOUBLING,
};

#if defined(SG_SANITIZED)
static const size_t cache_limit = 0; // Reuse would hide a use after free.
#else
static const size_t cache_limit = (size_t)512 << 20;
#endif

typedef struct link {
    struct link *newer, *older;
} link_node;

// Stands before the data, which it leaves aligned to a cache line.
typedef struct {
    _Alignas(64) link_node by_age;
    link_node by_class;
    size_t bytes;
} block;

// Each list is a ring through its head: head.older is the newest block, and head.newer the oldest.
static struct {
    pthread_mutex_t mutex;
    link_node by_age, by_class[CLASS_COUNT];
    size_t live, peak, cached;
} cache = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static PyObject *handler_capsule;

// The GIL protects these.
static PyObject *idle_arena;
static Py_ssize_t arena_users;

static void lock(void) { pthread_mutex_lock(&cache.mutex); }
static void unlock(void) { pthread_mutex_unlock(&cache.mutex); }

static void push(link_node *head, link_node *node) {
    *node = (link_node){.newer = head, .older = head->older};
    node->newer->older = node->older->newer = node;
}

static void detach(link_node *node) {
    node->newer->older = node->older;
    node->older->newer = node->newer;
}

static void take_out(block *cached) {
    detach(&cached->by_age);
    detach(&cached->by_class);
    cache.cached -= cached->bytes;
}

static void evict_down_to(size_t bytes) {
    while (cache.cached > bytes) {
        block *oldest = (block *)cache.by_age.newer;
        take_out(oldest);
        free(oldest);
    }
}

// Rounds `*bytes` up to its size class, and returns that class's list.
static link_node *classify(size_t *bytes) {
    size_t last = (*bytes < SMALLEST_CACHED ? SMALLEST_CACHED : *bytes) - 1;
    int shift = 61 - __builtin_clzll(last);
    if (cache_limit > 0)
        *bytes = ((last >> shift) + 1) << shift;
    return &cache.by_class[shift * CLASSES_PER_DOUBLING + (last >> shift) % CLASSES_PER_DOUBLING];
}

static block *new_block(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, _Alignof(block), sizeof(block) + bytes) != 0)
        return NULL;
#if defined(MADV_HUGEPAGE)
    uintptr_t first = ((uintptr_t)memory + HUGE_PAGE - 1) / HUGE_PAGE * HUGE_PAGE, end = (uintptr_t)memory + bytes;
    if (first + HUGE_PAGE <= end)
        madvise((void *)first, (end - first) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#endif
    ((block *)memory)->bytes = bytes;
    return memory;
}

static void *allocate(void *Py_UNUSED(context), size_t bytes) {
    if (bytes > SIZE_MAX / 4)
        return NULL;
    link_node *list = classify(&bytes);
    block *found;
    lock();
    // When sizes keep changing, hold no more than half again of what the program has ever needed at once.
    size_t live = cache.live + bytes, peak = live > cache.peak ? live : cache.peak;
    size_t room = peak + peak / 2 + SLACK_BYTES - live;
    // A loop near that limit would free blocks and fault them in again on each turn. So take one up to twice as large.
    for (int tried = 0; list->older == list && cache.cached > room && tried < CLASSES_PER_DOUBLING; tried++)
        list++;
    if (list->older != list) {
        found = (block *)((char *)list->older - offsetof(block, by_class));
        take_out(found);
    } else {
        evict_down_to(room);
        if (!(found = new_block(bytes))) {
            evict_down_to(0);
            found = new_block(bytes);
        }
    }
    if (found && (cache.live += found->bytes) > cache.peak)
        cache.peak = cache.live;
    unlock();
    return found ? found + 1 : NULL;
}

static void release(void *Py_UNUSED(context), void *data, size_t Py_UNUSED(size)) {
    if (!data)
        return;
    block *freed = (block *)data - 1;
    lock();
    cache.live -= freed->bytes;
    if (freed->bytes > cache_limit / 2) {
        free(freed);
    } else {
        push(&cache.by_age, &freed->by_age);
        push(classify(&freed->bytes), &freed->by_class);
        cache.cached += freed->bytes;
        evict_down_to(cache_limit);
    }
    unlock();
}

static void *allocate_zeros(void *context, size_t count, size_t size) {
    size_t bytes;
    void *data = __builtin_mul_overflow(count, size, &bytes) ? NULL : allocate(context, bytes);
    return data ? memset(data, 0, bytes) : NULL;
}

static void *reallocate(void *context, void *old, size_t bytes) {
    void *data = allocate(context, bytes);
    if (data && old) {
        size_t old_bytes = ((block *)old - 1)->bytes;
        memcpy(data, old, old_bytes < bytes ? old_bytes : bytes);
        release(context, old, old_bytes);
    }
    return data;
}

static PyDataMem_Handler handler = {"shapegrad", 1, {NULL, allocate, allocate_zeros, reallocate, release}};

bool sg_allocator_initialise(void) {
    cache.by_age = (link_node){&cache.by_age, &cache.by_age};
    for (link_node *head = cache.by_class; head < cache.by_class + CLASS_COUNT; head++)
        *head = (link_node){head, head};
    if (pthread_atfork(lock, unlock, unlock) != 0)
        return PyErr_NoMemory(), false;
    return (handler_capsule = PyCapsule_New(&handler, "mem_handler", NULL)) != NULL;
}

static PyObject *new_array(PyArray_Descr *dtype, int rank, const npy_intp *shape, const npy_intp *strides,
                           int64_t bytes) {
    PyObject *previous = NULL;
    if (bytes >= SMALLEST_CACHED && !(previous = PyDataMem_SetHandler(handler_capsule)))
        return NULL;
    Py_INCREF(dtype);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, NULL, 0, NULL);
    if (previous) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyObject *ours = PyDataMem_SetHandler(previous);
        Py_DECREF(previous);
        if (!ours)
            Py_CLEAR(array);
        if (type)
            PyErr_Restore(type, value, traceback);
        Py_XDECREF(ours);
    }
    return array;
}

PyObject *sg_new_array(PyArray_Descr *dtype, int rank, const npy_intp *shape, const npy_intp *strides, int64_t bytes) {
    PyObject *array = new_array(dtype, rank, shape, strides, bytes);
    if (array || !idle_arena || !PyErr_ExceptionMatches(PyExc_MemoryError))
        return array;
    PyErr_Clear();
    sg_allocator_trim();
    return new_array(dtype, rank, shape, strides, bytes);
}

PyObject *sg_take_shared_arena(int64_t bytes) {
    PyObject *arena = idle_arena;
    idle_arena = NULL;
    if (arena && PyArray_SIZE((PyArrayObject *)arena) >= bytes)
        return arena;
    Py_XDECREF(arena);
    if (bytes >= LARGE_ARENA)
        sg_allocator_trim(); // It takes the place of the smaller one, and of what eager code has freed.
    size_t rounded = (size_t)bytes;
    classify(&rounded); // Pages that nothing touches cost nothing, and the next size may need them.
    PyArray_Descr *dtype = PyArray_DescrFromType(NPY_UINT8);
    arena = sg_new_array(dtype, 1, &(npy_intp){(npy_intp)rounded}, NULL, bytes);
    Py_DECREF(dtype);
    return arena;
}

void sg_return_shared_arena(PyObject *arena) {
    if (!idle_arena || PyArray_SIZE((PyArrayObject *)idle_arena) < PyArray_SIZE((PyArrayObject *)arena))
        Py_XSETREF(idle_arena, Py_NewRef(arena));
}

void sg_release_shared_arena(void) {
    if ((idle_arena ? (size_t)PyArray_SIZE((PyArrayObject *)idle_arena) : 0) + sg_allocator_use().cached >= LARGE_ARENA)
        sg_allocator_trim();
}

void sg_count_arena_users(int change) {
    if ((arena_users += change) == 0)
        Py_CLEAR(idle_arena);
}

sg_memory_use sg_allocator_use(void) {
    lock();
    sg_memory_use use = {cache.live, cache.cached, cache_limit};
    unlock();
    return use;
}

void sg_allocator_trim(void) {
    Py_CLEAR(idle_arena);
    lock();
    evict_down_to(0);
    cache.peak = cache.live;
    unlock();
#if defined(__GLIBC__)
    malloc_trim(0); // glibc would keep the freed blocks resident.
#endif
}
