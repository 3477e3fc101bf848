// Places a program's temporaries in one block of memory, so that those alive together never overlap.
//
// Each takes the smallest gap that holds it when it is born. Among equal gaps it takes the one that was freed last,
// which is the likeliest to be in cache still.
#include "program.h"

enum { CACHE_LINE = 64 };

static int compare_births(const void *left, const void *right) {
    const sg_buffer *a = *(sg_buffer *const *)left, *b = *(sg_buffer *const *)right;
    if (a->first_step != b->first_step)
        return a->first_step < b->first_step ? -1 : 1;
    if (a->layout.high != b->layout.high)
        return a->layout.high > b->layout.high ? -1 : 1;
    return a < b ? -1 : 1;
}

// Returns how many blocks are left. The first is an empty one at address 0, which never dies.
static Py_ssize_t drop_dead(sg_block *blocks, Py_ssize_t count, Py_ssize_t step) {
    Py_ssize_t kept = 1;
    for (Py_ssize_t i = 1; i < count; i++) {
        if (blocks[i].last_step >= step)
            blocks[kept++] = blocks[i];
        else if (blocks[i].start == blocks[kept - 1].end)
            blocks[kept - 1].gap_freed_at = blocks[i].last_step;
    }
    return kept;
}

// Returns the block after which `bytes` fit best.
static Py_ssize_t best_gap(const sg_block *blocks, Py_ssize_t count, int64_t bytes) {
    Py_ssize_t best = count - 1;
    int64_t best_room = INT64_MAX;
    for (Py_ssize_t i = 0; i + 1 < count; i++) {
        int64_t room = blocks[i + 1].start - blocks[i].end;
        bool is_better = room < best_room || (room == best_room && blocks[i].gap_freed_at > blocks[best].gap_freed_at);
        if (room >= bytes && is_better)
            best = i, best_room = room;
    }
    return best;
}

void sg_place(sg_program *program, bool whole) {
    Py_ssize_t temporaries = program->buffer_count - program->first_temporary, count = 1;
    if (whole) {
        for (Py_ssize_t i = 0; i < temporaries; i++)
            program->births[i] = &program->buffers[program->first_temporary + i];
        qsort(program->births, (size_t)temporaries, sizeof *program->births, compare_births);
    }
    sg_block *blocks = program->blocks;
    blocks[0] = (sg_block){0};
    program->arena_bytes = 0;
    for (Py_ssize_t i = 0; i < temporaries; i++) {
        sg_buffer *buffer = program->births[i];
        int64_t bytes = sg_round_up(buffer->layout.high, CACHE_LINE);
        count = drop_dead(blocks, count, buffer->first_step);
        Py_ssize_t before = best_gap(blocks, count, bytes);
        memmove(&blocks[before + 2], &blocks[before + 1], (size_t)(count++ - before - 1) * sizeof *blocks);
        buffer->start = blocks[before].end;
        blocks[before + 1] = (sg_block){buffer->start, buffer->start + bytes, buffer->last_step, 0};
        program->arena_bytes = sg_greater(program->arena_bytes, buffer->start + bytes);
    }
}
