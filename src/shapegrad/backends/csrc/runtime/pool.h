// The process's one thread pool. It knows nothing of Python.
#pragma once

#include "status.h"

extern const sg_runtime_services sg_services;

// Call once, before anything else here. Returns false if the system refuses.
bool sg_pool_initialise(void);

// Gives the calling thread the memory that kernels count on. Returns false if there is none.
bool sg_pool_prepare_thread(void);

// `count` includes the calling thread, and is between 1 and SG_MAX_THREADS. Workers start when first needed.
void sg_pool_resize(int count);
