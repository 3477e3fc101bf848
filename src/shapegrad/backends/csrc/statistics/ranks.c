// Sorting and selection: the positions of a run of ranks, in the stable order of each line.
//
// Values of any real dtype become unsigned keys. A radix sort from the leading digit then descends only into the
// buckets that hold a wanted rank, so a median or the few largest take linear time.
#include <string.h>

#include "kernel.h"

enum {
    FEW = 24,         // So many are sorted by insertion.
    MOST_BITS = 10,   // Of one digit. Its counts are on the stack, once for each level.
    LEAST_ROOM = 128, // For the candidates, when few ranks are wanted.
    TASK_ELEMENTS = 4096,
    WORK_PER_ELEMENT = 8,
};

typedef struct {
    uint64_t key;
    int64_t position;
} entry;

typedef struct {
    const sg_array *to, *from;
    int64_t first, end, length, lines, task_lines, room;
    uint64_t infinity; // Its bits, or 0 for an integer dtype.
    bool descending;
} ranks_plan;

static void insertion_sort(entry *entries, int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        entry next = entries[i];
        int64_t j = i;
        for (; j > 0 && entries[j - 1].key > next.key; j--)
            entries[j] = entries[j - 1];
        entries[j] = next;
    }
}

// Puts in `entries[first:end]` what a stable sort would. The others may be lost.
static void order(entry *entries, entry *spare, int64_t count, int64_t first, int64_t end) {
    if (count <= FEW) {
        insertion_sort(entries, count);
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < count; i++) {
        least = entries[i].key < least ? entries[i].key : least;
        most = entries[i].key > most ? entries[i].key : most;
    }
    if (least == most)
        return;
    int bits = (int)sg_lesser(64 - __builtin_clzll((uint64_t)count), MOST_BITS);
    int shift = (int)sg_greater(64 - __builtin_clzll(most - least) - bits, 0);
    int buckets = (int)((most - least) >> shift) + 1;
    uint32_t ends[1 << MOST_BITS], total = 0;
    memset(ends, 0, (size_t)buckets * sizeof *ends);
    for (int64_t i = 0; i < count; i++)
        ends[(entries[i].key - least) >> shift]++;
    for (int bucket = 0; bucket < buckets; bucket++)
        total += ends[bucket], ends[bucket] = total - ends[bucket];
    for (int64_t i = 0; i < count; i++)
        spare[ends[(entries[i].key - least) >> shift]++] = entries[i];

    int bucket = 0;
    while (ends[bucket] <= first)
        bucket++;
    // Small buckets are sorted together, which is as little work and has fewer branches.
    int64_t begin = bucket ? ends[bucket - 1] : 0, start = begin, unsorted = begin;
    for (; start < end; start = ends[bucket++]) {
        int64_t size = ends[bucket] - start;
        if (size > FEW) {
            insertion_sort(spare + unsorted, start - unsorted);
            order(spare + start, entries + start, size, sg_greater(first - start, 0), sg_lesser(end - start, size));
            unsorted = start + size;
        }
    }
    insertion_sort(spare + unsorted, start - unsorted);
    memcpy(entries + first, spare + first, (size_t)(end - first) * sizeof(entry));
}

// Both zeros have one key, and every NaN has the largest.
SG_INLINE uint64_t float_key(uint64_t bits, uint64_t sign, uint64_t infinity) {
    uint64_t magnitude = bits & (sign - 1), negative = -(uint64_t)((bits & sign) != 0);
    return magnitude > infinity ? sign + (sign - 1) : sign + ((magnitude ^ negative) - negative);
}

// Returns how many entries it kept. Each time that there is no more room, only those that can still be wanted stay.
SG_INLINE int64_t read_line(const ranks_plan *plan, entry *entries, const char *from, int size) {
    sg_dtype dtype = plan->from->dtype;
    bool is_signed = dtype == SG_INT8 || dtype == SG_INT16 || dtype == SG_INT32 || dtype == SG_INT64;
    uint64_t sign = (uint64_t)1 << (8 * size - 1), infinity = plan->infinity, limit = UINT64_MAX;
    uint64_t flipped = (plan->descending ? sign + (sign - 1) : 0) ^ (is_signed ? sign : 0);
    int64_t stride = plan->from->strides[plan->from->rank - 1] * size, count = 0, room = plan->room;
    for (int64_t position = 0, length = plan->length; position < length; position++) {
        uint64_t bits = 0;
        memcpy(&bits, from + position * stride, (size_t)size);
        uint64_t key = (infinity ? float_key(bits, sign, infinity) : bits) ^ flipped;
        if (key > limit)
            continue;
        if (count == room) {
            order(entries, entries + room, count, 0, plan->end);
            count = plan->end, limit = entries[count - 1].key;
            if (limit-- == 0)
                break;
        }
        entries[count++] = (entry){key, position};
    }
    return count;
}

static void ranks_task(const void *context, int64_t index, void *scratch) {
    const ranks_plan *plan = context;
    entry *entries = scratch;
    int last = plan->from->rank - 1, size = sg_item_size(plan->from->dtype);
    for (int64_t line = index * plan->task_lines; line < sg_lesser((index + 1) * plan->task_lines, plan->lines);
         line++) {
        const char *from = (const char *)plan->from->data + sg_offset(plan->from, last, line) * size;
        int64_t count = size == 1   ? read_line(plan, entries, from, 1)
                        : size == 2 ? read_line(plan, entries, from, 2)
                        : size == 4 ? read_line(plan, entries, from, 4)
                                    : read_line(plan, entries, from, 8);
        order(entries, entries + plan->room, count, plan->first, plan->end);
        int64_t *to = (int64_t *)plan->to->data + sg_offset(plan->to, last, line);
        for (int64_t rank = plan->first; rank < plan->end; rank++)
            to[(rank - plan->first) * plan->to->strides[last]] = entries[rank].position;
    }
}

static void run_ranks(const sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    if (to->size == 0)
        return;
    int64_t length = from->shape[from->rank - 1], first = call->integers[0], end = first + to->shape[to->rank - 1];
    int64_t room = sg_greater(4 * end, LEAST_ROOM);
    ranks_plan plan = {
        .to = to,
        .from = from,
        .first = first,
        .end = end,
        .length = length,
        .lines = from->size / length,
        .task_lines = sg_divide_up(TASK_ELEMENTS, length),
        .room = 2 * room <= length ? room : length,
        .infinity = (uint64_t)call->integers[2],
        .descending = call->integers[1],
    };
    sg_parallel(call, sg_divide_up(plan.lines, plan.task_lines), from->size * WORK_PER_ELEMENT,
                2 * (size_t)plan.room * sizeof(entry), ranks_task, &plan);
}

static const char *check_ranks(sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    int last = from->rank - 1;
    SG_REQUIRE(last >= 0 && to->rank == from->rank && sg_item_size(from->dtype) <= 8);
    for (int axis = 0; axis < last; axis++)
        SG_REQUIRE(to->shape[axis] == from->shape[axis]);
    SG_REQUIRE(from->shape[last] <= UINT32_MAX);
    SG_REQUIRE(call->integers[0] >= 0 && call->integers[0] <= from->shape[last] - to->shape[last]);
    return NULL;
}

// Along the last axis. The integers are the first rank, whether the order descends, and the bits of a float's infinity.
const sg_kernel sg_ranks_kernel = {
    .name = "ranks",
    .signature = "out i64[...], in any[...]",
    .integers = 3,
    .check = check_ranks,
    .run = run_ranks,
};
