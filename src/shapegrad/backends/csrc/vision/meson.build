kernel_sources += files(
  'channel_norm.c',
  'channel_statistics.c',
  'depthwise.c',
  'direct.c',
  'direct_gradient.c',
  'finish.c',
  'panel.c',
  'pooling.c',
  'sample.c',
  'scatter.c',
  'staging.c',
  'table.c',
  'taps.c',
  'volumes.c',
)
float32_sources += files('winograd.c', 'winograd_gradient.c', 'winograd_transforms.c')
