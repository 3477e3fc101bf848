// Sorts the entries of an index by the row that they name, with a stable radix sort.
#include <string.h>

#include "positions.h"

enum { LINKS, SPARE, DISTINCT, INDEX };
enum { ROWS, AXIS, INTEGERS };
enum { FEWEST_DIGIT_BITS = 8, MOST_DIGIT_BITS = 16 };

typedef struct {
    const sg_call *call;
    int passes, digit_bits;
} sort_plan;

static int bits_of(int64_t number) { return 64 - __builtin_clzll((uint64_t)number | 1); }

// Returns whether they are in order already.
static bool make_links(const sg_call *call, sg_link *links) {
    const sg_array *index = &call->operands[INDEX];
    const int64_t *entries = index->data;
    int64_t count = index->size, stride = index->strides[0], rows = call->integers[ROWS], axis = call->integers[AXIS];
    int64_t previous = 0, falls = 0;
    for (int64_t entry = 0; entry < count; entry++) {
        int64_t row = sg_position(call, entries[entry * stride], rows, axis);
        row = row < 0 ? rows : row;
        falls |= row - previous;
        links[entry] = sg_link_of(previous = row, entry);
    }
    return falls >= 0;
}

static void sort_by_digit(sg_link *to, const sg_link *from, int64_t count, int shift, int bits, uint32_t *starts) {
    uint64_t mask = ((uint64_t)1 << bits) - 1;
    memset(starts, 0, sizeof *starts << bits);
    for (int64_t i = 0; i < count; i++)
        starts[from[i] >> shift & mask]++;
    for (uint32_t digit = 0, total = 0; digit <= mask; digit++) {
        uint32_t found = starts[digit];
        starts[digit] = total, total += found;
    }
    for (int64_t i = 0; i < count; i++) {
        sg_link link = from[i];
        uint32_t place = starts[link >> shift & mask]++;
        if (place < count)
            to[place] = link;
    }
}

// Lists the rows that occur, and has each link name its row's place in that list.
static void renumber(sg_link *links, int64_t count, const sg_array *distinct, int64_t rows) {
    int64_t *listed = distinct->data, found = 0, previous = -1;
    for (int64_t i = 0; i < count; i++) {
        int64_t row = sg_linked_row(links[i]);
        if (row != previous && row < rows && found < distinct->size)
            listed[found++] = previous = row;
        links[i] = sg_link_of(row == previous ? found - 1 : distinct->size, sg_linked_entry(links[i]));
    }
    while (found < distinct->size)
        listed[found++] = rows;
}

static void sort_task(const void *context, int64_t index, void *scratch) {
    (void)index;
    const sort_plan *plan = context;
    const sg_array *operands = plan->call->operands;
    int64_t count = operands[LINKS].size;
    sg_link *links = operands[LINKS].data, *sides[2] = {links, operands[SPARE].data};
    int side = plan->passes % 2;
    bool is_sorted = make_links(plan->call, sides[side]);
    for (int pass = 0; pass < plan->passes && !is_sorted; pass++, side ^= 1)
        sort_by_digit(sides[!side], sides[side], count, 32 + pass * plan->digit_bits, plan->digit_bits, scratch);
    if (side)
        memmove(links, sides[side], (size_t)count * sizeof *links);
    if (operands[DISTINCT].data)
        renumber(links, count, &operands[DISTINCT], plan->call->integers[ROWS]);
}

static void run_links(const sg_call *call) {
    // More digits than there are entries would cost more than another pass.
    int64_t widest = sg_lesser(sg_greater(bits_of(call->operands[INDEX].size), FEWEST_DIGIT_BITS), MOST_DIGIT_BITS);
    int64_t bits = bits_of(call->integers[ROWS]), passes = sg_divide_up(bits, widest);
    sort_plan plan = {call, (int)passes, (int)sg_divide_up(bits, passes)};
    sg_parallel(call, 1, 0, sizeof(uint32_t) << plan.digit_bits, sort_task, &plan);
}

static const char *check_links(sg_call *call) {
    SG_REQUIRE(call->integers[ROWS] >= 0 && call->integers[ROWS] <= INT32_MAX);
    SG_REQUIRE(call->operands[INDEX].size <= INT32_MAX);
    return NULL;
}

// With the third operand, which is filled up with the number of rows, links name its entries instead.
const sg_kernel sg_links_kernel = {
    .name = "links",
    .signature = "out u64[count] dense, out u64[count] dense, out i64[_] dense optional, in i64[count]",
    .integers = INTEGERS,
    .check = check_links,
    .run = run_links,
};
