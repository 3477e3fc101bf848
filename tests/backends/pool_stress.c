// Drives the thread pool from several callers at once, for ThreadSanitizer to watch. .ci/sanitize builds and runs it.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/pool.h"

enum { CALLERS = 3, JOBS = 1500, MOST_TASKS = 40, MOST_THREADS = 5, PAST_SPINNING_MICROSECONDS = 1500 };

const sg_runtime_services *sg_runtime = &sg_services;

// Plain memory, so that a missing order between a task and its caller is a race.
typedef struct {
    const sg_call *call;
    int *runs;
    size_t scratch_bytes;
    int64_t failing, slow, nesting; // The tasks that do so.
} job;

static void run_job(unsigned *seed, bool may_nest);

static void task(const void *context, int64_t index, void *scratch) {
    const job *job = context;
    char *bytes = scratch;
    job->runs[index]++;
    ((float *)sg_runtime->thread_memory())[0] = (float)index;
    if (job->scratch_bytes)
        memset(bytes, (int)index, job->scratch_bytes);
    if (index == job->failing || index == job->failing + 1)
        sg_fail(job->call, SG_VALUE_ERROR, "task %lld", (long long)index);
    if (index == job->slow)
        usleep(PAST_SPINNING_MICROSECONDS);
    if (index == job->nesting)
        run_job(&(unsigned){(unsigned)index}, false);
    assert(!job->scratch_bytes || (bytes[0] == index && bytes[job->scratch_bytes - 1] == index));
}

static void run_job(unsigned *seed, bool may_nest) {
    int runs[MOST_TASKS] = {0}, count = rand_r(seed) % MOST_TASKS;
    sg_status status = {0};
    sg_call call = {.status = &status};
    job job = {&call, runs, (size_t)(rand_r(seed) % 3 * 1000), rand_r(seed) % 400, rand_r(seed) % 400, -1};
    if (may_nest)
        job.nesting = rand_r(seed) % 100;
    sg_parallel(&call, count, SG_PARALLEL_WORK, job.scratch_bytes, task, &job);
    bool failed = job.failing < count;
    assert(sg_has_failed(&status) == failed && (strncmp(status.message, "task ", 5) == 0) == failed);
    for (int index = 0; index < MOST_TASKS; index++)
        assert(runs[index] == (index < count) || (failed && runs[index] == 0));
}

static void *call_pool(void *argument) {
    unsigned seed = (unsigned)(uintptr_t)argument;
    if (!sg_pool_prepare_thread())
        abort();
    for (int turn = 0; turn < JOBS; turn++) {
        if (rand_r(&seed) % 50 == 0)
            sg_pool_resize(1 + rand_r(&seed) % MOST_THREADS);
        if (rand_r(&seed) % 50 == 0)
            usleep(PAST_SPINNING_MICROSECONDS);
        run_job(&seed, true);
    }
    return NULL;
}

int main(void) {
    pthread_t callers[CALLERS];
    alarm(120); // A lost wake-up is a hang.
    if (!sg_pool_initialise())
        abort();
    sg_pool_resize(MOST_THREADS);
    call_pool(NULL);
    for (uintptr_t i = 0; i < CALLERS; i++)
        if (pthread_create(&callers[i], NULL, call_pool, (void *)(i + 1)) != 0)
            abort();
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    printf("The pool ran %d jobs.\n", (CALLERS + 1) * JOBS);
}
