// Winograd's F(2x2, 3x3): a 3x3 convolution at stride 1 in 16 products for each tile of 2x2 outputs, in place of 36.
//
//     y = A' ((G w G') * (B' x B)) A
//
// Larger tiles save more, but this one only adds and halves. Its error stays close to a direct sum's, an output depends
// on no pixel outside its window, and a window of zeros gives exactly the bias.
#pragma once

#include "maxima.h"
#include "panel.h"

enum { SG_POINTS = 16 }; // Of a transformed tile, 4x4.

// The floats between one point's matrix and the next one's. The extra cache line keeps them out of each other's sets.
SG_INLINE int64_t sg_point_stride(int64_t floats) { return sg_round_up(floats, 32) + 16; }

// A run of tiles in reading order, on a grid that covers the outputs.
typedef struct {
    int64_t rows, columns; // Of the grid.
    int64_t first, count;
} sg_tiles;

SG_INLINE sg_tiles sg_all_tiles(int64_t batch, int64_t height, int64_t width) {
    int64_t rows = sg_divide_up(height, 2), columns = sg_divide_up(width, 2);
    return (sg_tiles){rows, columns, 0, batch * rows * columns};
}

// Some channels of an image, which is zero outside its bounds. With `positions`, the image is the gradient before a
// pooling of 2x2 squares, and `values` is the gradient after it.
typedef struct {
    const sg_array *values, *positions;
    int64_t width;     // Before any pooling.
    int64_t top, left; // The padding before the first row and column.
    int64_t first_channel, channels;
    const float *zeros; // At least `channels` of them.
} sg_tile_source;

// Where the pixels of a square are, in reading order.
typedef struct {
    const float *values[SG_POINTS], *positions[SG_POINTS];
    int32_t places[SG_POINTS];
} sg_square;

// Finds the square of `size` rows that starts at a tile's corner.
SG_INLINE void sg_find_square(sg_square *square, int size, bool pooled, const sg_tile_source *source, sg_place tile) {
    const sg_array *image = source->values;
    const int64_t top = 2 * tile.row - source->top, left = 2 * tile.column - source->left;
    const int64_t down = image->strides[1], right = image->strides[2],
                  origin = tile.sample * image->strides[0] + source->first_channel;
    const uint64_t height = (uint64_t)image->shape[1] << pooled, width = (uint64_t)image->shape[2] << pooled;
    const float *values = image->data, *positions = pooled ? source->positions->data : NULL, *zeros = source->zeros;
    SG_UNROLL
    for (int i = 0; i < size; i++) {
        SG_UNROLL
        for (int j = 0; j < size; j++) {
            uint64_t row = (uint64_t)(top + i), column = (uint64_t)(left + j);
            bool inside = (row < height) & (column < width);
            int64_t offset =
                (int64_t)((uint64_t)origin + (row >> pooled) * (uint64_t)down + (column >> pooled) * (uint64_t)right);
            square->values[i * size + j] = inside ? values + offset : zeros;
            if (pooled) {
                square->positions[i * size + j] = inside ? positions + offset : zeros;
                square->places[i * size + j] = (int32_t)(row * (uint64_t)source->width + column);
            }
        }
    }
}

SG_INLINE sg_vec sg_load_pixel(const sg_square *square, int index, bool pooled, int64_t c, int64_t lanes) {
    return pooled
               ? sg_load_routed(square->values[index] + c, square->positions[index] + c, square->places[index], lanes)
               : sg_load_partial(square->values[index] + c, lanes);
}

// Writes B' x B: for each point, a matrix (tiles, channels rounded up to whole vectors).
void sg_transform_inputs(float *points, int64_t point_stride, const sg_tile_source *source, sg_tiles tiles);

// Writes G w G' for `inputs` from `first_input` on: for each point, the panel of outputs from `j` on.
void sg_transform_weights(float *points, int64_t point_stride, const sg_array *weight, int64_t first_input,
                          int64_t inputs, int64_t j);

// Expects the pixels under as many tiles again as `tiles`, if the image is dense.
void sg_expect_tiles(sg_forecast *forecast, const sg_tile_source *source, sg_tiles tiles);
