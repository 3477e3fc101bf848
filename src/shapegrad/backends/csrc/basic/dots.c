#include "dots.h"

SG_INLINE sg_vec load_reals(const void *row, int64_t p, int64_t count) {
    return sg_load_partial((const real *)row + p, count);
}

void sg_multiply_by_dots(const sg_product *product) {
    bool is_b = product->m <= product->n;
    const real *data = is_b ? product->b.data : product->a.data;
    int64_t stride = is_b ? product->b.column_stride : product->a.row_stride;
    sg_dots(product, (sg_long_side){data, stride, sizeof(real), is_b}, load_reals);
}
