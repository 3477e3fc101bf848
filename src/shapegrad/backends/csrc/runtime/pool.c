// A job is a range of task indices. Each thread starts on a share of its own, so that it meets the same data from one
// kernel to the next, and then helps with the others'. The caller works too, and waits only for threads that joined:
// a worker that has lost its core before a job costs nothing.
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "float_mode.h"

enum {
    CACHE_LINE = 64,
    WORKER_SPIN_NANOSECONDS = 400 * 1000, // Bridges the Python between two eager ops; a wake-up takes about 50 us.
    CALLER_SPIN_NANOSECONDS = 200 * 1000, // Then it sleeps, which offers its core to a worker that lost its own.
    SPINS_PER_YIELD = 64,
    WORKER_STACK_BYTES = 2 << 20,
#if defined(SG_SANITIZED)
    KEPT_SCRATCH_BYTES = 0, // A larger block from an earlier job would hide an overrun.
#else
    KEPT_SCRATCH_BYTES = 32 << 20,
#endif
};

// The gate is one word, so that joining a job and closing it cannot race.
#define GATE_MEMBERS UINT64_C(0xFFFF)
#define GATE_OPEN (UINT64_C(1) << 16)
#define GATE_GENERATION (UINT64_C(1) << 17)

typedef struct {
    void *data;
    size_t bytes;
} scratch_block;

typedef struct {
    void *buffer;
    scratch_block scratch;
    bool in_task;
} thread_memory;

typedef struct {
    _Alignas(CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} share;

typedef struct {
    sg_task task;
    const void *context;
    sg_status *status;
    size_t scratch_bytes;
    int share_count;
    share *shares;
    sg_dtype precision;
} job;

static struct {
    _Alignas(CACHE_LINE) _Atomic uint64_t gate;
    job job;
    _Alignas(CACHE_LINE) atomic_bool owned; // Only the owner starts workers and posts jobs.
    atomic_bool owner_asleep;
    atomic_int sleepers, thread_count;
    int workers;
    pthread_mutex_t mutex;
    pthread_cond_t posted, finished, resized;
    share shares[SG_MAX_THREADS];
} pool = {.thread_count = 1};

// Not _Thread_local: in a loaded library, glibc allocates that at first use, and aborts if it has no memory.
static pthread_key_t memory_key;

static thread_memory *own_memory(void) { return pthread_getspecific(memory_key); }

static void *allocate_lines(size_t bytes) {
    void *data;
    return posix_memalign(&data, CACHE_LINE, bytes) == 0 ? data : NULL;
}

static void release_thread_memory(void *pointer) {
    thread_memory *owned = pointer;
    free(owned->buffer);
    free(owned->scratch.data);
    free(owned);
}

bool sg_pool_prepare_thread(void) {
    if (own_memory())
        return true;
    thread_memory *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return false;
    fresh->buffer = allocate_lines(SG_PACKING_BYTES + SG_CHAIN_BYTES);
    if (!fresh->buffer || pthread_setspecific(memory_key, fresh) != 0) {
        release_thread_memory(fresh);
        return false;
    }
    return true;
}

// The block leaves the thread while it is in use, so a nested job gets another.
static bool borrow_scratch(scratch_block *block, size_t bytes) {
    thread_memory *memory = own_memory();
    *block = memory->scratch;
    memory->scratch = (scratch_block){0};
    if (block->bytes >= bytes)
        return true;
    free(block->data);
    *block = (scratch_block){allocate_lines(bytes), bytes};
    return block->data != NULL;
}

static void return_scratch(scratch_block block) {
    thread_memory *memory = own_memory();
    if (memory->scratch.data || block.bytes > KEPT_SCRATCH_BYTES)
        free(block.data);
    else
        memory->scratch = block;
}

static void fail(const sg_call *call, sg_error error, const char *format, ...) {
    int expected = SG_OK;
    if (!atomic_compare_exchange_strong(&call->status->error, &expected, (int)error))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->status->message, sizeof call->status->message, format, arguments);
    va_end(arguments);
}

static void work(const job *job, int first_share, void *scratch, bool polls) {
    thread_memory *memory = own_memory();
    bool was_in_task = memory->in_task;
    memory->in_task = true;
    for (int turn = 0; turn < job->share_count; turn++) {
        share *share = &job->shares[(first_share + turn) % job->share_count];
        int64_t index;
        while ((index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed)) < share->end &&
               !sg_has_failed(job->status)) {
            job->task(job->context, index, scratch);
            if (polls)
                job->status->poll(job->status);
        }
    }
    memory->in_task = was_in_task;
}

// One turn of a busy wait. Returns false once `limit` has passed. Yielding keeps it harmless on a shared core.
static bool spin(int *spins, int64_t *deadline, int64_t limit) {
#if defined(__x86_64__)
    _mm_pause();
#else
    __asm__ volatile("yield");
#endif
    if (++*spins % SPINS_PER_YIELD)
        return true;
    sched_yield();
    if (*deadline == 0)
        *deadline = sg_nanoseconds() + limit;
    return sg_nanoseconds() < *deadline;
}

static void signal_all(pthread_cond_t *condition) {
    pthread_mutex_lock(&pool.mutex);
    pthread_mutex_unlock(&pool.mutex); // Whoever saw the old state is waiting by now.
    pthread_cond_broadcast(condition);
}

static bool is_new_job(uint64_t gate, uint64_t last_generation) {
    return (gate & GATE_OPEN) && gate / GATE_GENERATION != last_generation;
}

// Waits until worker `index` is a member of a job later than `last_generation`, and returns that job's generation.
static uint64_t join_next_job(int index, uint64_t last_generation) {
    int spins = 0;
    int64_t deadline = 0;
    for (;;) {
        uint64_t gate = atomic_load(&pool.gate);
        bool wanted = index < atomic_load(&pool.thread_count);
        if (wanted && is_new_job(gate, last_generation)) {
            if (atomic_compare_exchange_weak(&pool.gate, &gate, gate + 1))
                return gate / GATE_GENERATION;
        } else if (!wanted || !spin(&spins, &deadline, WORKER_SPIN_NANOSECONDS)) {
            pthread_mutex_lock(&pool.mutex);
            while (index >= atomic_load(&pool.thread_count))
                pthread_cond_wait(&pool.resized, &pool.mutex);
            atomic_fetch_add(&pool.sleepers, 1);
            if (!is_new_job(atomic_load(&pool.gate), last_generation))
                pthread_cond_wait(&pool.posted, &pool.mutex);
            atomic_fetch_sub(&pool.sleepers, 1);
            pthread_mutex_unlock(&pool.mutex);
            deadline = 0;
        }
    }
}

static void *run_worker(void *argument) {
    int index = (int)(intptr_t)argument;
    for (uint64_t generation = 0;;) {
        generation = join_next_job(index, generation);
        sg_use_kernel_mode(pool.job.precision);
        // A worker without memory leaves its share to the others.
        scratch_block scratch;
        if (sg_pool_prepare_thread() && borrow_scratch(&scratch, pool.job.scratch_bytes)) {
            work(&pool.job, index, scratch.data, false);
            return_scratch(scratch);
        }
        if ((atomic_fetch_sub(&pool.gate, 1) & GATE_MEMBERS) == 1 && atomic_load(&pool.owner_asleep))
            signal_all(&pool.finished);
    }
    return NULL;
}

// If the system refuses a thread, the job runs on fewer.
static void start_workers(int count) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return;
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, WORKER_STACK_BYTES);
    sigset_t all, previous; // Workers inherit the mask, so signals go to Python's threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    while (pool.workers < count &&
           pthread_create(&thread, &attributes, run_worker, (void *)(intptr_t)(pool.workers + 1)) == 0)
        pool.workers++;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
}

static void wait_for_members(void) {
    int spins = 0;
    int64_t deadline = 0;
    while (atomic_load(&pool.gate) & GATE_MEMBERS) {
        if (spin(&spins, &deadline, CALLER_SPIN_NANOSECONDS))
            continue;
        pthread_mutex_lock(&pool.mutex);
        atomic_store(&pool.owner_asleep, true);
        while (atomic_load(&pool.gate) & GATE_MEMBERS)
            pthread_cond_wait(&pool.finished, &pool.mutex);
        atomic_store(&pool.owner_asleep, false);
        pthread_mutex_unlock(&pool.mutex);
    }
}

static void work_with_pool(job job, int64_t count, int threads, void *scratch, bool polls) {
    if (pool.workers < threads - 1)
        start_workers(threads - 1);
    job.shares = pool.shares;
    job.share_count = threads;
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&job.shares[i].next, sg_part_start(count, threads, i), memory_order_relaxed);
        job.shares[i].end = sg_part_start(count, threads, i + 1);
    }
    pool.job = job;
    atomic_fetch_add(&pool.gate, GATE_GENERATION + GATE_OPEN);
    if (atomic_load(&pool.sleepers) > 0)
        signal_all(&pool.posted);
    work(&job, 0, scratch, polls);
    atomic_fetch_and(&pool.gate, ~GATE_OPEN);
    wait_for_members();
}

static int thread_count(void) { return atomic_load_explicit(&pool.thread_count, memory_order_relaxed); }

static void parallel(const sg_call *call, int64_t count, bool serial, size_t scratch_bytes, sg_task task,
                     const void *context) {
    if (count <= 0)
        return;
    if (serial && scratch_bytes == 0) {
        for (int64_t index = 0; index < count && !sg_has_failed(call->status); index++)
            task(context, index, NULL);
        return;
    }
    scratch_block scratch;
    if (!borrow_scratch(&scratch, scratch_bytes)) {
        fail(call, SG_MEMORY_ERROR, "no memory for %zu bytes of scratch", scratch_bytes);
        return;
    }
    share everything = {.next = 0, .end = count};
    job job = {task, context, call->status, scratch_bytes, 1, &everything, call->precision};
    bool large = !serial && !own_memory()->in_task, polls = large && call->status->poll;
    int threads = large ? (int)sg_lesser(thread_count(), count) : 1;
    // While another Python thread has the pool, this one does its own work.
    if (threads > 1 && !atomic_exchange(&pool.owned, true)) {
        work_with_pool(job, count, threads, scratch.data, polls);
        atomic_store(&pool.owned, false);
    } else {
        work(&job, 0, scratch.data, polls);
    }
    return_scratch(scratch);
}

static void *thread_buffer(void) { return own_memory()->buffer; }

const sg_runtime_services sg_services = {parallel, fail, thread_count, thread_buffer};

void sg_pool_resize(int count) {
    atomic_store(&pool.thread_count, count);
    signal_all(&pool.resized);
}

// Also runs in the child of a fork, which has none of the workers.
static void reset(void) {
    pool.mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool.posted = pool.finished = pool.resized = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool.workers = 0;
    atomic_store(&pool.gate, 0);
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.owned, false);
    atomic_store(&pool.owner_asleep, false);
}

bool sg_pool_initialise(void) {
    reset();
    return pthread_key_create(&memory_key, release_thread_memory) == 0 && pthread_atfork(NULL, NULL, reset) == 0;
}
