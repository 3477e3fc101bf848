#undef SG_DOUBLE // Narrow floats pass through float32 vectors in both builds.
#include "dtypes.h"

#include "narrow.h"

enum { RUN = 32 };
enum { STAGED = 256 }; // Narrow elements that are not adjacent pass through a dense run of as many.

SG_INLINE void widen_run(float *to, const sg_narrow *from, sg_dtype dtype, int64_t count) {
    int64_t i = 0;
    for (; i + 2 * SG_LANES <= count; i += 2 * SG_LANES) {
        sg_store(to + i, sg_load_narrow(from + i, dtype));
        sg_store(to + i + SG_LANES, sg_load_narrow(from + i + SG_LANES, dtype));
    }
    for (; i < count; i += SG_LANES)
        sg_store_partial(to + i, sg_load_narrow_partial(from + i, count - i, dtype), count - i);
}

SG_INLINE void narrow_run(sg_narrow *to, const float *from, sg_dtype dtype, int64_t count) {
    int64_t i = 0;
    for (; i + 2 * SG_LANES <= count; i += 2 * SG_LANES) {
        sg_store_narrow(to + i, sg_load(from + i), dtype);
        sg_store_narrow(to + i + SG_LANES, sg_load(from + i + SG_LANES), dtype);
    }
    for (; i < count; i += SG_LANES)
        sg_store_narrow_partial(to + i, sg_load_partial(from + i, count - i), count - i, dtype);
}

static void read_narrow(float *to, const sg_narrow *from, int64_t stride, sg_dtype dtype, int64_t count) {
    if (stride == 1) {
        dtype == SG_FLOAT16 ? widen_run(to, from, SG_FLOAT16, count) : widen_run(to, from, SG_BFLOAT16, count);
        return;
    }
    sg_narrow staged[STAGED];
    for (int64_t done = 0, length; (length = sg_lesser(STAGED, count - done)) > 0; done += length) {
        for (int64_t i = 0; i < length; i++)
            staged[i] = from[(done + i) * stride];
        read_narrow(to + done, staged, 1, dtype, length);
    }
}

void sg_write_narrow(void *to, int64_t stride, sg_dtype dtype, const float *from, int64_t count) {
    if (stride == 1) {
        dtype == SG_FLOAT16 ? narrow_run(to, from, SG_FLOAT16, count) : narrow_run(to, from, SG_BFLOAT16, count);
        return;
    }
    sg_narrow staged[STAGED];
    for (int64_t done = 0, length; (length = sg_lesser(STAGED, count - done)) > 0; done += length) {
        sg_write_narrow(staged, 1, dtype, from + done, length);
        for (int64_t i = 0; i < length; i++)
            ((sg_narrow *)to)[(done + i) * stride] = staged[i];
    }
}

// Rounds to odd on the way to float32, after which rounding again gives what rounding once would.
SG_INLINE float rounded_to_odd(double x) {
    const uint64_t dropped = (1u << (52 - 23)) - 1;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits = (bits | ((bits & dropped) + dropped)) & ~dropped;
    memcpy(&x, &bits, sizeof bits);
    return (float)x;
}

// Compilers vectorise a loop of a known length.
#define FOR_STAGED(i, length, statement)     \
    if (length == STAGED)                    \
        for (int i = 0; i < STAGED; i++)     \
            statement;                       \
    else                                     \
        for (int64_t i = 0; i < length; i++) \
        statement

void sg_write_narrow_doubles(void *to, int64_t stride, sg_dtype dtype, const double *from, int64_t count) {
    float staged[STAGED];
    for (int64_t done = 0, length; (length = sg_lesser(STAGED, count - done)) > 0; done += length) {
        FOR_STAGED(i, length, staged[i] = rounded_to_odd(from[done + i]));
        sg_write_narrow((sg_narrow *)to + done * stride, stride, dtype, staged, length);
    }
}

#define READ_NARROW(convert)                                                                         \
    for (int64_t done = 0, length; (length = sg_lesser(STAGED, count - done)) > 0; done += length) { \
        float staged[STAGED];                                                                        \
        read_narrow(staged, (const sg_narrow *)from + done * stride, stride, dtype, length);         \
        FOR_STAGED(i, length, to[done + i] = convert(staged[i]));                                    \
    }                                                                                                \
    break

#define READ_AS(type, convert)                             \
    for (int64_t i = 0; i < count; i++)                    \
        to[i] = convert(((const type *)from)[i * stride]); \
    break

// Takes the whole runs of one common dtype, since compilers vectorise a loop of a known length.
#define READ_RUNS(common, type)                                                                                      \
    for (; dtype == common && stride == 1 && count >= RUN; count -= RUN, to += RUN, from = (const type *)from + RUN) \
        for (int i = 0; i < RUN; i++)                                                                                \
            to[i] = ((const type *)from)[i];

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
    case SG_FLOAT16:                     \
    case SG_BFLOAT16:                    \
        READ_NARROW(from_float);         \
    case SG_FLOAT32:                     \
        READ_AS(float, from_float);      \
    default:                             \
        READ_AS(double, from_float);     \
    }

static int64_t truncate_safely(double x) { return x >= -0x1p63 && x < 0x1p63 ? (int64_t)x : INT64_MIN; }

void sg_read_floats(float *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count) {
    if (sg_is_narrow(dtype)) {
        read_narrow(to, from, stride, dtype, count);
        return;
    }
    READ_RUNS(SG_FLOAT64, double)
    READ((float), (float))
}

void sg_read_doubles(double *to, const void *from, int64_t stride, sg_dtype dtype, int64_t count) {
    READ_RUNS(SG_FLOAT32, float)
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
