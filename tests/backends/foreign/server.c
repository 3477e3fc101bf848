// Runs kernel steps for a Python process on another architecture. plugin.py is the other end of its input and output,
// and lays out each step, with copies of its operands, in a file that both map.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "families.h"
#include "real.h"
#include "runtime/float_mode.h"
#include "runtime/pool.h"
#include "runtime/signature.h"

const sg_runtime_services *sg_runtime = &sg_services;

// The file starts with 64-bit words: the header, the integers, the reals, and then each operand.
typedef struct {
    int64_t threads, operand_count, integer_count, real_count;
} header;

typedef struct {
    int64_t position, dtype, size, rank; // The position in the file is 0 if the operand is absent.
    int64_t shape_then_strides[];
} operand;

static const sg_kernel *find_kernel(const char *name) {
    for (const sg_kernel *const *const *family = sg_families; *family; family++)
        for (const sg_kernel *const *kernel = *family; *kernel; kernel++)
            if (strcmp(name, (*kernel)->name) == 0)
                return *kernel;
    abort();
}

static void run(const sg_kernel *kernel, char *file) {
    const header *step = (const header *)file;
    const int64_t *integers = (const int64_t *)(step + 1);
    const double *reals = (const double *)(integers + step->integer_count);
    const operand *next = (const operand *)(reals + step->real_count);
    sg_array operands[SG_MAX_OPERANDS];
    for (int i = 0; i < step->operand_count; i++) {
        const int64_t *shape = next->shape_then_strides, *strides = shape + next->rank;
        void *data = next->position ? file + next->position : NULL;
        operands[i] = (sg_array){data, shape, strides, next->size, (int)next->rank, (sg_dtype)next->dtype};
        next = (const operand *)(strides + next->rank);
    }
    sg_status status = {0};
    sg_call call = {
        operands, integers, reals,   (int)step->operand_count, (int)step->integer_count, (int)step->real_count,
        0,        &status,  SG_REAL,
    };
    const char *problem = sg_check_step(kernel, &call, &(int){0});
    if (problem) {
        sg_fail(&call, SG_VALUE_ERROR, "%s: %s", kernel->name, problem);
    } else {
        sg_pool_resize((int)step->threads);
        kernel->run(&call);
    }
    printf("%d %llu %s\n", atomic_load(&status.error), (unsigned long long)call.written, status.message);
}

// Prints the kernels' names. Then each line of input names a kernel, and the answer is: error, written operands,
// message.
int main(int count, char **arguments) {
    int descriptor = count == 2 ? open(arguments[1], O_RDWR) : -1;
    char *file = mmap(NULL, (size_t)lseek(descriptor, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (file == MAP_FAILED || !sg_pool_initialise() || !sg_pool_prepare_thread())
        return perror("server"), EXIT_FAILURE;
    sg_use_kernel_mode(SG_REAL);
    for (const sg_kernel *const *const *family = sg_families; *family; family++)
        for (const sg_kernel *const *kernel = *family; *kernel; kernel++)
            printf("%s ", (*kernel)->name);
    printf("\n");
    for (char name[64]; fflush(stdout) == 0 && scanf("%63s", name) == 1;)
        run(find_kernel(name), file);
    return EXIT_SUCCESS;
}
