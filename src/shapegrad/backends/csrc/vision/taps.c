// Tables are made as a step runs, so that one program serves images of every size.
#include "taps.h"

#include <stdlib.h>
#include <string.h>

#define MOST_TAPS (INT64_C(1) << 48)

// The pixels of one window that are inside the image.
typedef struct {
    int64_t first, count, step;
    double weight;
} span;

// An `sg_taps` that is being filled. Its memory begins at `starts`.
typedef struct {
    int64_t *starts, *positions;
    double *weights;
} table;

static sg_windows windows_at(const int64_t *integers) {
    sg_windows windows;
    memcpy(&windows, integers, sizeof windows);
    return windows;
}

const char *sg_check_windows(const int64_t *integers) {
    sg_windows windows = windows_at(integers);
    SG_REQUIRE(0 <= windows.kernel && windows.kernel <= INT32_MAX);
    SG_REQUIRE(1 <= windows.stride && windows.stride <= INT32_MAX);
    SG_REQUIRE(0 <= windows.padding && windows.padding <= INT32_MAX);
    SG_REQUIRE(1 <= windows.dilation && windows.dilation <= INT32_MAX);
    return NULL;
}

// How many of the window's taps lie less than `distance` after its start.
static int64_t taps_within(const sg_windows *windows, int64_t distance) {
    if (distance <= 0)
        return 0;
    return sg_lesser(windows->kernel, windows->dilation == 1 ? distance : sg_divide_up(distance, windows->dilation));
}

static span span_of(const sg_windows *windows, int64_t index, int64_t count, int64_t pixels) {
    if (windows->kernel == 0) {
        int64_t first = index * pixels / count, length = sg_divide_up((index + 1) * pixels, count) - first;
        return (span){first, length, 1, 1.0 / (double)length};
    }
    int64_t start = index * windows->stride - windows->padding;
    int64_t skipped = taps_within(windows, -start), inside = taps_within(windows, pixels - start) - skipped;
    int64_t divisor = windows->divided_by == SG_BY_PIXELS    ? inside
                      : windows->divided_by == SG_BY_DIVISOR ? windows->divisor
                                                             : taps_within(windows, pixels + windows->padding - start);
    return (span){start + skipped * windows->dilation, inside, windows->dilation, 1.0 / (double)divisor};
}

static table allocate(int64_t rows, int64_t taps) {
    int64_t *starts = taps < MOST_TAPS ? malloc((size_t)(rows + 2 + 2 * taps) * sizeof *starts) : NULL;
    return starts ? (table){starts, starts + rows + 2, (double *)(starts + rows + 2 + taps)} : (table){0};
}

static table by_window(const sg_windows *windows, int64_t count, int64_t pixels) {
    table found = allocate(count, windows->kernel ? count * sg_lesser(windows->kernel, pixels) : count + pixels);
    if (!found.starts)
        return found;
    int64_t entry = 0;
    for (int64_t i = 0; i < count; i++) {
        span window = span_of(windows, i, count, pixels);
        found.starts[i] = entry;
        for (int64_t k = 0; k < window.count; k++, entry++)
            found.positions[entry] = window.first + k * window.step, found.weights[entry] = window.weight;
    }
    found.starts[count] = entry;
    return found;
}

// A counting sort. Each pixel's count goes two places on, so that filling its row moves the next start into place.
static table by_pixel(table windows, int64_t count, int64_t pixels) {
    table found = allocate(pixels, windows.starts[count]);
    if (!found.starts)
        return found;
    memset(found.starts, 0, (size_t)(pixels + 2) * sizeof *found.starts);
    for (int64_t k = 0; k < windows.starts[count]; k++)
        found.starts[windows.positions[k] + 2]++;
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        found.starts[pixel + 2] += found.starts[pixel + 1];
    for (int64_t i = 0; i < count; i++)
        for (int64_t k = windows.starts[i]; k < windows.starts[i + 1]; k++) {
            int64_t entry = found.starts[windows.positions[k] + 1]++;
            found.positions[entry] = i, found.weights[entry] = windows.weights[k];
        }
    return found;
}

void *sg_tabulate_windows(const int64_t *integers, int64_t inputs, int64_t outputs, sg_taps *taps) {
    const sg_windows windows = windows_at(integers);
    table found = windows.transposed ? by_window(&windows, inputs, outputs) : by_window(&windows, outputs, inputs);
    if (found.starts && windows.transposed) {
        table forward = found;
        found = by_pixel(forward, inputs, outputs);
        free(forward.starts);
    }
    if (found.starts)
        *taps = (sg_taps){found.starts, found.positions, found.weights, found.starts[outputs]};
    return found.starts;
}
