#include "dtypes.h"

#define READ_AS(type, convert)                             \
    for (int64_t i = 0; i < count; i++)                    \
        to[i] = convert(((const type *)from)[i * stride]); \
    break

#define READ(from_integer, from_float)   \
    switch (dtype) {                     \
    case SG_BOOL:                        \
        READ_AS(uint8_t, !!);            \
    case SG_INT8:                        \
        READ_AS(int8_t, from_integer);   \
    case SG_UINT8:                       \
        READ_AS(uint8_t, from_integer);  \
    case SG_INT16:                       \
        READ_AS(int16_t, from_integer);  \
    case SG_UINT16:                      \
        READ_AS(uint16_t, from_integer); \
    case SG_INT32:                       \
        READ_AS(int32_t, from_integer);  \
    case SG_UINT32:                      \
        READ_AS(uint32_t, from_integer); \
    case SG_INT64:                       \
        READ_AS(int64_t, from_integer);  \
    case SG_UINT64:                      \
        READ_AS(uint64_t, from_integer); \
    case SG_FLOAT32:                     \
        READ_AS(float, from_float);      \
    default:                             \
        READ_AS(double, from_float);     \
    }

static int64_t truncate_safely(double x) { return x >= -0x1p63 && x < 0x1p63 ? (int64_t)x : INT64_MIN; }

void sg_read_floats(float *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count) {
    READ((float), (float))
}

void sg_read_doubles(double *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count) {
    READ((double), (double))
}

void sg_read_integers(int64_t *to, const void *from, int64_t stride, sg_dtype dtype,
                      int64_t count){READ((int64_t), truncate_safely)}

#define WRITE_AS(type, convert)                            \
    for (int64_t i = 0; i < count; i++)                    \
        ((type *)to)[i * stride] = (type)convert(from[i]); \
    break

void sg_write_integers(void *to, int64_t stride, sg_dtype dtype, const int64_t *from, int64_t count) {
    switch (dtype == SG_BOOL ? 0 : sg_item_size(dtype)) {
    case 0:
        WRITE_AS(uint8_t, !!);
    case 1:
        WRITE_AS(uint8_t, +);
    case 2:
        WRITE_AS(uint16_t, +);
    case 4:
        WRITE_AS(uint32_t, +);
    default:
        WRITE_AS(uint64_t, +);
    }
}
