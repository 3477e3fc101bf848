// How a running program has fared. Shared by its threads.
#pragma once

#include <stdatomic.h>
#include <time.h>

#include "kernel.h"

typedef struct sg_status {
    atomic_int error; // An sg_error. Whoever sets it first writes the message.
    // Gives Ctrl-C a chance. Called between tasks by the thread that runs the program; NULL while it may not stop.
    void (*poll)(struct sg_status *status);
    char message[200];
} sg_status;

static inline bool sg_has_failed(sg_status *status) {
    return atomic_load_explicit(&status->error, memory_order_relaxed) != SG_OK;
}

static inline int64_t sg_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
