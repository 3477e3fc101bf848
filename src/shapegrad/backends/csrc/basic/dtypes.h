// Reads and writes runs of elements whose dtype is known only at run time. Strides are in elements.
#pragma once

#include "simd.h"

// As many elements of 16 bits as a register holds.
enum { SG_SHORTS = SG_VECTOR_BYTES / 2 };
typedef uint16_t sg_short_vec __attribute__((vector_size(SG_VECTOR_BYTES), aligned(2), may_alias));

SG_INLINE bool sg_is_plain(sg_dtype dtype) { return dtype < SG_COMPLEX64; }
SG_INLINE bool sg_is_integral(sg_dtype dtype) {
    return sg_is_plain(dtype) && !sg_is_narrow(dtype) && dtype != SG_FLOAT32 && dtype != SG_FLOAT64;
}

SG_INLINE bool sg_computes_with(sg_dtype dtype) { return dtype == SG_REAL || sg_is_narrow(dtype); }

// From a plain dtype. A float is truncated to an integer; NaN, or one too large, gives INT64_MIN.
void sg_read_floats(float *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count);
void sg_read_doubles(double *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count);
void sg_read_integers(int64_t *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count);
#define sg_read_reals SG_PICK(sg_read_floats, sg_read_doubles)

// To float16 or bfloat16, rounding to nearest.
void sg_write_narrow(void *to, int64_t stride, sg_dtype dtype, const float *from, int64_t count);
void sg_write_narrow_doubles(void *to, int64_t stride, sg_dtype dtype, const double *from, int64_t count);
#define sg_write_narrow_reals SG_PICK(sg_write_narrow, sg_write_narrow_doubles)

// To an integral dtype, wrapping round.
void sg_write_integers(void *to, int64_t stride, sg_dtype dtype, const int64_t *from, int64_t count);

// The address of element `index`, counted in C order.
SG_INLINE char *sg_element(const sg_array *array, int64_t index) {
    return (char *)array->data + sg_offset(array, array->rank, index) * sg_item_size(array->dtype);
}
