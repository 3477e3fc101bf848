#include "kernel.h"

extern const sg_kernel sg_channel_moments_kernel;
extern const sg_kernel sg_channel_gradient_sums_kernel;
extern const sg_kernel sg_channel_affine_kernel;
extern const sg_kernel sg_channel_norm_gradient_kernel;
extern const sg_kernel sg_channel_statistics_kernel;
extern const sg_kernel sg_channel_coefficients_kernel;
extern const sg_kernel sg_channel_corrections_kernel;
extern const sg_kernel sg_running_average_kernel;
extern const sg_kernel sg_depthwise_kernel;
extern const sg_kernel sg_depthwise_weight_gradient_kernel;
extern const sg_kernel sg_conv_kernel;
extern const sg_kernel sg_conv_scatter_kernel;
extern const sg_kernel sg_conv_weight_gradient_kernel;
extern const sg_kernel sg_resample_kernel;
extern const sg_kernel sg_max_pool_volume_kernel;
extern const sg_kernel sg_max_pool_volume_gradient_kernel;
extern const sg_kernel sg_sample_kernel;
extern const sg_kernel sg_spread_kernel;
extern const sg_kernel sg_average_pool_kernel;
extern const sg_kernel sg_max_pool_kernel;
extern const sg_kernel sg_max_pool_gradient_kernel;
extern const sg_kernel sg_pad_planes_kernel;
extern const sg_kernel sg_conv_pack_kernel;
extern const sg_kernel sg_sum_parts_kernel;
extern const sg_kernel sg_winograd_kernel;
extern const sg_kernel sg_winograd_weight_gradient_kernel;
extern const sg_kernel sg_winograd_pack_kernel;

const sg_kernel *const sg_vision_kernels[] = {
    &sg_channel_moments_kernel,
    &sg_channel_gradient_sums_kernel,
    &sg_channel_affine_kernel,
    &sg_channel_norm_gradient_kernel,
    &sg_channel_statistics_kernel,
    &sg_channel_coefficients_kernel,
    &sg_channel_corrections_kernel,
    &sg_running_average_kernel,
    &sg_depthwise_kernel,
    &sg_depthwise_weight_gradient_kernel,
    &sg_conv_kernel,
    &sg_conv_scatter_kernel,
    &sg_conv_weight_gradient_kernel,
    &sg_resample_kernel,
    &sg_max_pool_volume_kernel,
    &sg_max_pool_volume_gradient_kernel,
    &sg_sample_kernel,
    &sg_spread_kernel,
    &sg_average_pool_kernel,
    &sg_max_pool_kernel,
    &sg_max_pool_gradient_kernel,
    &sg_pad_planes_kernel,
    &sg_conv_pack_kernel,
    &sg_sum_parts_kernel,
#if !defined(SG_DOUBLE)
    &sg_winograd_kernel,
    &sg_winograd_weight_gradient_kernel,
    &sg_winograd_pack_kernel,
#endif
    NULL,
};
