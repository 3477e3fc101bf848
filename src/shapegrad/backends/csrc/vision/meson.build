kernel_sources += files(
  'channel_norm.c',
  'channel_statistics.c',
  'depthwise.c',
  'direct.c',
  'direct_gradient.c',
  'panel.c',
  'pooling.c',
  'staging.c',
  'table.c',
  'winograd.c',
  'winograd_gradient.c',
  'winograd_transforms.c',
)
