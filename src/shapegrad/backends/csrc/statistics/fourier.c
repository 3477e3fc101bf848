// Discrete Fourier transforms by Stockham's mixed-radix method. Each lane of a vector transforms a line of its own.
#include "simd.h"

enum { LARGEST_RADIX = 31, TASK_ELEMENTS = 8 * 1024, WORK_PER_ELEMENT = 4 };

#define SG_COMPLEX SG_PICK(SG_COMPLEX64, SG_COMPLEX128)

typedef struct {
    sg_vec re, im;
} complex_vec;

typedef struct {
    const sg_array *to, *from;
    const real (*roots)[2]; // e^(-2 pi i k / n)
    int64_t n, lines, task_lines;
    real scale, sign; // The inverse conjugates before and after, with a sign of -1.
} fourier_plan;

SG_INLINE complex_vec add(complex_vec a, complex_vec b) { return (complex_vec){a.re + b.re, a.im + b.im}; }
SG_INLINE complex_vec subtract(complex_vec a, complex_vec b) { return (complex_vec){a.re - b.re, a.im - b.im}; }
SG_INLINE complex_vec times_minus_i(complex_vec a) { return (complex_vec){a.im, -a.re}; }

SG_INLINE complex_vec add_scaled(complex_vec sum, complex_vec a, real factor) {
    return (complex_vec){sg_fma(a.re, sg_splat(factor), sum.re), sg_fma(a.im, sg_splat(factor), sum.im)};
}

SG_INLINE complex_vec rotate(complex_vec a, const real root[2]) {
    return (complex_vec){sg_fma(a.re, sg_splat(root[0]), a.im * -root[1]),
                         sg_fma(a.re, sg_splat(root[1]), a.im * root[0])};
}

// The transform of `radix` values, `stride` apart. `roots` are those of that length.
SG_INLINE void butterfly(complex_vec *y, const complex_vec *x, int64_t stride, int radix, const real (*roots)[2]) {
    if (radix == 2) {
        y[0] = add(x[0], x[stride]), y[1] = subtract(x[0], x[stride]);
    } else if (radix == 4) {
        complex_vec even = add(x[0], x[2 * stride]), odd = add(x[stride], x[3 * stride]);
        complex_vec left = subtract(x[0], x[2 * stride]), right = times_minus_i(subtract(x[stride], x[3 * stride]));
        y[0] = add(even, odd), y[1] = add(left, right), y[2] = subtract(even, odd), y[3] = subtract(left, right);
    } else {
        y[0] = x[0];
        _Pragma("GCC unroll 2") for (int k = 1; k <= radix / 2; k++) {
            complex_vec cosines = x[0], sines = {0};
            y[0] = add(y[0], add(x[k * stride], x[(radix - k) * stride]));
            _Pragma("GCC unroll 2") for (int j = 1; j <= radix / 2; j++) {
                complex_vec a = x[j * stride], b = x[(radix - j) * stride];
                cosines = add_scaled(cosines, add(a, b), roots[j * k % radix][0]);
                sines = add_scaled(sines, subtract(a, b), roots[j * k % radix][1]);
            }
            y[k] = subtract(cosines, times_minus_i(sines)), y[radix - k] = add(cosines, times_minus_i(sines));
        }
    }
}

// `done` is the product of the radices so far.
SG_INLINE void stage(const fourier_plan *plan, complex_vec *to, const complex_vec *from, int64_t done, int radix) {
    int64_t stride = plan->n / radix;
    real roots[LARGEST_RADIX][2];
    for (int k = 0; k < radix; k++)
        roots[k][0] = plan->roots[k * stride][0], roots[k][1] = plan->roots[k * stride][1];
    for (int64_t group = 0; group < stride; group += done) {
        for (int64_t i = 0; i < done; i++) {
            complex_vec y[LARGEST_RADIX], *first = to + group * radix + i;
            butterfly(y, from + group + i, stride, radix, (const real(*)[2])roots);
            first[0] = y[0];
            _Pragma("GCC unroll 4") for (int k = 1; k < radix; k++) first[k * done] =
                group ? rotate(y[k], plan->roots[group * k]) : y[k];
        }
    }
}

// Returns 0 if `n` has only larger prime factors.
static int next_radix(int64_t n) {
    for (int radix = 2; radix <= LARGEST_RADIX; radix++)
        if (n % radix == 0)
            return n % 4 == 0 ? 4 : radix;
    return 0;
}

// Returns whichever of the two holds the result.
static complex_vec *transform(const fourier_plan *plan, complex_vec *values, complex_vec *spare) {
    for (int64_t done = 1; done < plan->n;) {
        int radix = next_radix(plan->n / done);
        if (radix == 4)
            stage(plan, spare, values, done, 4);
        else if (radix == 2)
            stage(plan, spare, values, done, 2);
        else if (radix == 3)
            stage(plan, spare, values, done, 3);
        else if (radix == 5)
            stage(plan, spare, values, done, 5);
        else
            stage(plan, spare, values, done, radix);
        complex_vec *result = spare;
        spare = values, values = result, done *= radix;
    }
    return values;
}

// Moves the first `length` elements of some lines of `array` into the lanes of `vectors`, or out of them.
SG_INLINE void exchange(sg_vec *vectors, const sg_array *array, int64_t line, int64_t lines, int64_t length, bool out) {
    int last = array->rank - 1, parts = array->dtype == SG_COMPLEX ? 2 : 1;
    real *lanes = (real *)vectors, *starts[SG_LANES];
    bool is_matrix = array->strides[last] == 1 && lines > 1;
    for (int64_t lane = 0; lane < lines; lane++) {
        starts[lane] = (real *)array->data + sg_offset(array, last, line + lane) * parts;
        is_matrix &= lane < 2 || starts[lane] - starts[lane - 1] == starts[1] - starts[0];
    }
    if (is_matrix && out) {
        sg_transpose(starts[0], starts[1] - starts[0], lanes, SG_LANES, length * parts, lines);
    } else if (is_matrix) {
        sg_transpose(lanes, SG_LANES, starts[0], starts[1] - starts[0], lines, length * parts);
    } else {
        for (int64_t i = 0, step = array->strides[last] * parts; i < length * parts; i++) {
            int64_t offset = parts == 2 ? (i >> 1) * step + (i & 1) : i * step;
            for (int64_t lane = 0; lane < lines; lane++)
                if (out)
                    starts[lane][offset] = lanes[i * SG_LANES + lane];
                else
                    lanes[i * SG_LANES + lane] = starts[lane][offset];
        }
    }
}

static void transform_lines(const fourier_plan *plan, int64_t line, int64_t lines, complex_vec *values) {
    int64_t n = plan->n, last = plan->from->rank - 1, results = plan->to->shape[last];
    bool gives_reals = plan->to->dtype == SG_REAL;
    int64_t length = sg_lesser(plan->from->shape[last], gives_reals ? n / 2 + 1 : n);
    sg_vec *staged = (sg_vec *)(values + n);
    if (lines < SG_LANES)
        memset(staged, 0, (size_t)n * sizeof *values);
    exchange(staged, plan->from, line, lines, length, false);
    for (int64_t i = 0; i < length; i++)
        values[i] = plan->from->dtype == SG_REAL ? (complex_vec){staged[i], sg_zero()}
                                                 : (complex_vec){staged[2 * i], staged[2 * i + 1] * plan->sign};
    memset(values + length, 0, (size_t)(n - length) * sizeof *values);
    // A real signal's spectrum is its own conjugate, mirrored.
    for (int64_t i = 0; gives_reals && 2 * i <= n; i++)
        if (i == 0 || 2 * i == n)
            values[i].im = sg_zero();
        else
            values[n - i] = (complex_vec){values[i].re, -values[i].im};
    complex_vec *spectrum = transform(plan, values, values + n);
    staged = (sg_vec *)(spectrum == values ? values + n : values);
    for (int64_t i = 0; i < results; i++)
        if (gives_reals)
            staged[i] = spectrum[i].re * plan->scale;
        else
            staged[2 * i] = spectrum[i].re * plan->scale,
                       staged[2 * i + 1] = spectrum[i].im * (plan->scale * plan->sign) + 0.0f;
    exchange(staged, plan->to, line, lines, results, true);
}

static void fourier_task(const void *context, int64_t index, void *scratch) {
    const fourier_plan *plan = context;
    int64_t end = sg_lesser((index + 1) * plan->task_lines, plan->lines);
    for (int64_t line = index * plan->task_lines; line < end; line += SG_LANES)
        transform_lines(plan, line, sg_lesser(SG_LANES, end - line), scratch);
}

static void run_fourier(const sg_call *call) {
    const sg_array *to = &call->operands[0];
    int64_t n = call->operands[2].shape[0];
    fourier_plan plan = {
        .to = to,
        .from = &call->operands[1],
        .roots = (const real(*)[2])call->operands[2].data,
        .n = n,
        .lines = to->size / to->shape[to->rank - 1],
        .task_lines = sg_round_up(sg_divide_up(TASK_ELEMENTS, n), SG_LANES),
        .scale = (real)call->reals[0],
        .sign = call->integers[0] ? -1 : 1,
    };
    sg_parallel(call, sg_divide_up(plan.lines, plan.task_lines), to->size * WORK_PER_ELEMENT,
                2 * (size_t)n * sizeof(complex_vec), fourier_task, &plan);
}

static const char *check_fourier(sg_call *call) {
    const sg_array *to = &call->operands[0], *from = &call->operands[1];
    int64_t n = call->operands[2].shape[0];
    int last = to->rank - 1;
    SG_REQUIRE(last >= 0 && from->rank == to->rank && to->size > 0 && from->size > 0 && to->shape[last] <= n);
    for (int axis = 0; axis < last; axis++)
        SG_REQUIRE(to->shape[axis] == from->shape[axis]);
    for (const sg_array *array = to; array <= from; array++)
        SG_REQUIRE(array->dtype == SG_REAL || array->dtype == SG_COMPLEX);
    for (; n > 1; n /= next_radix(n))
        SG_REQUIRE(next_radix(n) > 0);
    return NULL;
}

// Along the last axis, cut or padded to the length n. A real result is the signal whose half spectrum is the input.
// The integer says whether it is the inverse, and the real scales the result.
const sg_kernel sg_fourier_kernel = {
    .name = "fourier",
    .signature = "out any[...], in any[...], in real[n 2] dense",
    .integers = 1,
    .reals = 1,
    .check = check_fourier,
    .run = run_fourier,
};
