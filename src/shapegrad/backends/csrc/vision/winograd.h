// Winograd's F(2x2, 3x3): a 3x3 convolution at stride 1 in 16 products for each tile of 2x2 outputs, in place of 36.
//
//     y = A' ((G w G') * (B' x B)) A
//
// Larger tiles save more, but this one only adds and halves. Its error stays close to a direct sum's, an output depends
// on no pixel outside its window, and a window of zeros gives exactly the bias.
#pragma once

#include "panel.h"

enum { SG_POINTS = 16 }; // Of a transformed tile, 4x4.

// The floats between one point's matrix and the next one's. The extra cache line keeps them out of each other's sets.
SG_INLINE int64_t sg_point_stride(int64_t floats) { return sg_round_up(floats, 32) + 16; }

// A run of tiles in reading order, on a grid that covers the outputs.
typedef struct {
    int64_t rows, columns; // Of the grid.
    int64_t first, count;
} sg_tiles;

SG_INLINE sg_tiles sg_all_tiles(const sg_array *y) {
    int64_t rows = sg_divide_up(y->shape[1], 2), columns = sg_divide_up(y->shape[2], 2);
    return (sg_tiles){rows, columns, 0, y->shape[0] * rows * columns};
}

// Some channels of an image, which is zero outside its bounds.
typedef struct {
    const sg_array *image;
    int64_t top, left; // The padding before the first row and column.
    int64_t first_channel, channels;
    const float *zeros; // At least `channels` of them.
} sg_tile_source;

// Lists the pixels of a square of `size` rows, starting at a tile's corner.
SG_INLINE void sg_list_pixels(const float **pixels, int size, const sg_tile_source *source, sg_place tile) {
    const sg_array *image = source->image;
    int64_t top = 2 * tile.row - source->top, left = 2 * tile.column - source->left;
    SG_UNROLL
    for (int i = 0; i < size; i++) {
        bool row_inside = (uint64_t)(top + i) < (uint64_t)image->shape[1];
        const float *row = row_inside ? sg_pixel(image, tile.sample, top + i, 0) + source->first_channel : NULL;
        SG_UNROLL
        for (int j = 0; j < size; j++) {
            bool inside = row_inside && (uint64_t)(left + j) < (uint64_t)image->shape[2];
            pixels[i * size + j] = inside ? row + (left + j) * image->strides[2] : source->zeros;
        }
    }
}

// Writes B' x B: for each point, a matrix (tiles, channels rounded up to whole vectors).
void sg_transform_inputs(float *points, int64_t point_stride, const sg_tile_source *source, sg_tiles tiles);
