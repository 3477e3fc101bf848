// Products whose B has fewer bits than a float32. They take it from `weights`, and leave out the product's own.
#pragma once

#include "dots.h"

// Element (p, j) of B is data[p * depth_stride + j * column_stride], for int8 times scales[j].
typedef struct {
    const void *data;
    const float *scales;
    int64_t column_stride, depth_stride;
    sg_dtype dtype;
} sg_narrow_weights;

// C = A B + bias for int8 that is adjacent along the depth, with A rounded to 16 bits. If A is not finite, this does
// nothing and returns false.
bool sg_multiply_by_integer_dots(const sg_product *product, sg_narrow_weights weights, void *scratch);
int64_t sg_integer_dots_bytes(int64_t m, int64_t k); // Of that scratch.
