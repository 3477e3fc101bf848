// Cuts a product into blocks that fit the caches. A block of B is packed and stays in L2, while each tile of A stays in
// L1 and meets all of that block. A is read where it lies, unless it is transposed.
#include "tile.h"

#include <stdlib.h>

enum {
    GROUP_ROWS = 8 * SG_TILE_ROWS, // Whole cache lines of a transposed A. The epilogue sees as many rows at once.
    MAX_DEPTH = 2048 / SG_REAL_BYTES,
    PACKED_A_FLOATS = SG_PACKED_TILE_ROWS * MAX_DEPTH,
    SMALL_BLOCK = 128 * 1024 / SG_REAL_BYTES, // Floats of B.
    LARGE_BLOCK = 8 * 1024 * SG_LANES,        // Half the L2 that CPUs with such vectors mostly have.
    TALL = 256,
    SWAPPING_ROWS = 7, // Packing a transposed B takes longer than multiplying it with this many rows.
    L1_FLOATS = 24 * 1024 / SG_REAL_BYTES,
    LONGEST_TASK = 1 << 30, // In multiply-adds. Ctrl-C is noticed between tasks.
    SHORTEST_TASK = 1 << 18,
};

_Static_assert(PACKED_A_FLOATS + LARGE_BLOCK <= SG_PACKING_FLOATS, "the thread's buffer holds both operands");

typedef struct {
    int64_t depth, width;
    bool packs_a, packs_b;
} blocking;

// The columns from `column` and the rows from `start` of B.
typedef struct {
    int64_t column, width, start, depth;
} b_block;

static bool b_fits_l1(const sg_product *p) {
    return p->k <= L1_FLOATS && p->k * sg_lesser(llabs(p->b.row_stride), L1_FLOATS + 1) <= L1_FLOATS;
}

static blocking choose_blocking(const sg_product *p) {
    if (p->b.column_stride == 1 && (p->m <= SG_FEW_ROWS || (b_fits_l1(p) && p->m <= TALL / 2)))
        return (blocking){.depth = MAX_DEPTH, .width = 1024};
    bool transposed = p->a.row_stride == 1 && p->a.column_stride > SG_PACKED_TILE_ROWS;
    // Blocks are long in the direction in which B is adjacent. Only the first is not fetched ahead, so they are small,
    // but for a tall transposed A, which is packed again for each.
    int64_t floats = transposed && p->m > TALL ? LARGE_BLOCK : SMALL_BLOCK, deepest = MAX_DEPTH / 2;
    if (transposed)
        deepest = sg_greater(MAX_DEPTH / 4, sg_lesser(deepest, sg_round_up(floats / p->n, 16)));
    else if (p->b.column_stride != 1)
        deepest = MAX_DEPTH;
    int64_t depth = sg_even_part(p->k, deepest, 16);
    int64_t width = sg_even_part(p->n, floats / depth / SG_TILE_COLUMNS * SG_TILE_COLUMNS, SG_TILE_COLUMNS);
    return (blocking){depth, width, transposed, !p->packed_b};
}

static b_block block_at(const sg_product *p, blocking sizes, int64_t column, int64_t start) {
    return (b_block){column, sg_lesser(sizes.width, p->n - column), start, sg_lesser(sizes.depth, p->k - start)};
}

static b_block block_after(const sg_product *p, blocking sizes, b_block block) {
    return block.start + block.depth < p->k ? block_at(p, sizes, block.column, block.start + block.depth)
                                            : block_at(p, sizes, block.column + block.width, 0);
}

static const real *first_panel(const sg_product *p, b_block block) {
    return p->packed_b + block.column * p->k + block.start * SG_TILE_COLUMNS;
}

static sg_lookahead look_at_right(const sg_product *p, b_block block) {
    if (!p->packed_b)
        return sg_look_at(sg_matrix_from(p->b, block.start, block.column), block.depth, block.width);
    return sg_look_at((sg_matrix){first_panel(p, block), p->k * SG_TILE_COLUMNS, 1},
                      sg_divide_up(block.width, SG_TILE_COLUMNS), block.depth * SG_TILE_COLUMNS);
}

// Where tiles find a block of B: its first `unpacked` columns in `source`, and the others in `panels`.
typedef struct {
    sg_matrix source;
    const real *panels;
    int64_t unpacked, panel_depth;
} right_side;

static right_side prepare_right(const sg_product *p, blocking sizes, b_block block, real *buffer) {
    if (p->packed_b)
        return (right_side){.panels = first_panel(p, block), .panel_depth = p->k};
    right_side b = {sg_matrix_from(p->b, block.start, block.column), buffer, 0, block.depth};
    if (!sizes.packs_b)
        b.unpacked = block.width % SG_LANES ? block.width / SG_TILE_COLUMNS * SG_TILE_COLUMNS : block.width;
    if (b.unpacked < block.width)
        sg_pack(buffer, sg_matrix_from(b.source, 0, b.unpacked), block.depth, block.width - b.unpacked);
    return b;
}

static void fetch_others(const sg_product *p, const sg_tile *tile) {
    for (int other = 0; other < p->other_count; other++)
        for (int i = 0; i < tile->rows; i++)
            for (int j = 0; j < SG_TILE_COLUMNS; j += SG_FLOATS_PER_LINE)
                __builtin_prefetch((const void *)((uintptr_t)(tile->c + i * p->c_stride + j) + p->others[other]), 0, 2);
}

// One row of tiles, from `row` on. If `packed_a` is given, the first tile packs A there.
static void multiply_row(const sg_product *p, sg_tile *tile, int64_t row, b_block block, const right_side *b,
                         real *packed_a) {
    bool last = block.start + block.depth == p->k;
    tile->a = sg_matrix_from(p->a, row, block.start);
    for (int64_t j = 0; j < block.width; j += SG_TILE_COLUMNS) {
        bool unpacked = j < b->unpacked;

        tile->columns = (int)sg_lesser(SG_TILE_COLUMNS, block.width - j);
        tile->b = unpacked ? b->source.data + j : b->panels + (j - b->unpacked) * b->panel_depth;
        tile->b_stride = unpacked ? b->source.row_stride : SG_TILE_COLUMNS;
        tile->c = p->c + row * p->c_stride + block.column + j;
        tile->companion = p->companion && last ? p->companion + (tile->c - p->c) : tile->c;
        tile->bias = p->bias && last ? p->bias + block.column + j : NULL;
        tile->saved_a = j == 0 ? packed_a : NULL;
        if (last)
            fetch_others(p, tile);
        sg_multiply_tile(tile);
        if (tile->saved_a)
            tile->a = (sg_matrix){packed_a, 1, SG_PACKED_TILE_ROWS};
    }
}

static void multiply_block(const sg_product *p, blocking sizes, b_block block, b_block next) {
    real *packed_a = sg_thread_buffer();
    right_side b = prepare_right(p, sizes, block, packed_a + PACKED_A_FLOATS);
    bool last = block.start + block.depth == p->k;
    sg_tile tile = {
        .c_stride = p->c_stride,
        .depth = block.depth,
        .accumulate = p->accumulate || block.start > 0,
        .relu = p->relu && last,
    };
    sg_lookahead next_b = next.width > 0 && p->m > SG_FEW_ROWS ? look_at_right(p, next) : (sg_lookahead){0};
    for (int64_t group = 0, rows; group < p->m; group += rows) {
        rows = p->m - group < GROUP_ROWS + SG_TILE_ROWS ? p->m - group : GROUP_ROWS;
        // What time is left after fetching A goes to the next block of B.
        sg_lookahead next_a = {0};
        if (p->a.row_stride == 1 && group + rows < p->m)
            next_a = sg_look_at(sg_matrix_from(p->a, group + rows, block.start),
                                sg_lesser(GROUP_ROWS, p->m - group - rows), block.depth);
        else if (p->a.row_stride == 1 && next.width > 0)
            next_a = sg_look_at(sg_matrix_from(p->a, 0, next.start), sg_lesser(GROUP_ROWS, p->m), next.depth);
        for (int64_t row = group; row < group + rows; row += tile.rows) {
            if (p->a.column_stride == 1 && p->m > TALL && group + rows < p->m) // Too large to stay in L2.
                next_a = sg_look_at(sg_matrix_from(p->a, row + SG_TILE_ROWS, block.start), SG_TILE_ROWS, block.depth);
            sg_lookahead *ahead = next_a.lines_left > 0 ? &next_a : &next_b;
            tile.rows = sg_tile_rows(group + rows - row);
            tile.ahead = *ahead;
            bool packs = sizes.packs_a && block.width > SG_TILE_COLUMNS && tile.rows == SG_TILE_ROWS &&
                         row + SG_PACKED_TILE_ROWS <= p->m;
            multiply_row(p, &tile, row, block, &b, packs ? packed_a : NULL);
            *ahead = tile.ahead;
        }
        if (last && p->epilogue)
            p->epilogue(p->context,
                        (sg_block){p->origin_row + group, p->origin_column + block.column, rows, block.width});
    }
}

static bool suits_dots(const sg_product *p) {
    return p->a.column_stride == 1 && p->b.row_stride == 1 && p->k >= 2 * SG_LANES &&
           (p->m <= SG_FEW_ROWS || p->n <= SG_LANES / 2);
}

static bool suits_streams(const sg_product *p) {
    return p->b.column_stride == 1 && p->m <= SG_FEW_ROWS && p->n > SG_TILE_COLUMNS && !b_fits_l1(p);
}

// Costs are counted in rows of A. Swapping fills up the last vector of rows, and transposes A and C in place of B.
static bool suits_swapping(const sg_product *p) {
    if (p->a.column_stride != 1 || p->b.row_stride != 1 || p->k < 4 * SG_LANES || p->n < GROUP_ROWS)
        return false;
    double transposing = (double)p->m * SG_LANES / 2 * (1 / (double)p->n + 1 / (double)p->k);
    int64_t lanes = sg_round_up(p->m, SG_LANES), idle = lanes - p->m + (lanes % SG_TILE_COLUMNS ? SG_LANES / 2 : 0);
    return p->m <= TALL && (double)idle + transposing < SWAPPING_ROWS;
}

void sg_gemm(const sg_product *p) {
    if (p->m == 0 || p->n == 0)
        return;
    if (suits_dots(p) || suits_streams(p)) {
        (suits_dots(p) ? sg_multiply_by_dots : sg_multiply_by_streams)(p);
        if (p->epilogue)
            p->epilogue(p->context, (sg_block){p->origin_row, p->origin_column, p->m, p->n});
        return;
    }
    if (suits_swapping(p)) {
        sg_multiply_swapped(p);
        return;
    }
    blocking sizes = choose_blocking(p);
    for (b_block block = block_at(p, sizes, 0, 0), next; block.width > 0; block = next) {
        next = block_after(p, sizes, block);
        multiply_block(p, sizes, block, next);
    }
}

sg_product sg_part_of_product(const sg_product *product, sg_block block) {
    sg_product part = *product;
    part.m = block.rows, part.n = block.columns;
    part.origin_row += block.row, part.origin_column += block.column;
    part.a = sg_matrix_from(part.a, block.row, 0);
    part.c += block.row * part.c_stride + block.column;
    if (part.companion)
        part.companion += part.c - product->c;
    if (part.packed_b)
        part.packed_b += block.column * part.k;
    if (part.b.data)
        part.b = sg_matrix_from(part.b, 0, block.column);
    if (part.bias)
        part.bias += block.column;
    return part;
}

// A short side wastes lanes or waits for memory, so it counts as a longer one.
static double cost(int64_t m, int64_t n, int64_t k) { return (double)(m + 4) * (double)(n + 4) * (double)(k + 8); }

int64_t sg_product_work(int64_t count, int64_t m, int64_t n, int64_t k) {
    return (int64_t)fmin((double)count * cost(m, n, k) / 16, 0x1p60);
}

sg_tiling sg_tile_products(int64_t count, int64_t m, int64_t n, int64_t k) {
    int64_t threads = sg_thread_count();
    double each = cost(m, n, k);
    if (each < SHORTEST_TASK)
        return (sg_tiling){count, m, n, (int64_t)(SHORTEST_TASK / each), m, n};
    // Each piece packs its own columns of B and reads its own rows of A, so pieces are as few and as square as can be.
    int64_t parts = count % threads == 0 || count >= 4 * threads ? 1 : threads;
    parts = (int64_t)fmin((double)parts * ceil(each / (double)parts / LONGEST_TASK), each / SHORTEST_TASK);
    sg_tiling best = {count, m, n, 1, m, n};
    double least = INFINITY;
    for (int64_t across = 1; across <= sg_lesser(parts, sg_divide_up(n, SG_TILE_COLUMNS)); across++) {
        int64_t columns = sg_lesser(n, sg_round_up(sg_divide_up(n, across), SG_TILE_COLUMNS));
        int64_t rows = sg_lesser(m, sg_round_up(sg_divide_up(m, parts / across), SG_TILE_ROWS));
        double time = (double)(rows + 16) * (double)(columns + 8);
        if (time < least)
            least = time, best.piece_rows = rows, best.piece_columns = columns;
    }
    return best;
}

typedef struct {
    const sg_product *product;
    sg_tiling tiling;
} parallel_product;

static void product_task(const void *context, int64_t index, void *scratch) {
    (void)scratch;
    const parallel_product *plan = context;
    sg_product part = sg_part_of_product(plan->product, sg_piece_at(&plan->tiling, index).block);
    sg_gemm(&part);
}

void sg_gemm_parallel(const sg_call *call, const sg_product *p) {
    if (p->m == 0 || p->n == 0)
        return;
    parallel_product plan = {p, sg_tile_products(1, p->m, p->n, p->k)};
    sg_parallel(call, sg_piece_count(&plan.tiling), sg_product_work(1, p->m, p->n, p->k), 0, product_task, &plan);
}
