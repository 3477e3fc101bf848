kernel_sources += files(
  'attention.c',
  'attention_decode.c',
  'attention_gradient.c',
  'attention_masks.c',
  'attention_weights.c',
  'cross_entropy.c',
  'dropout.c',
  'norm.c',
  'recurrence.c',
  'softmax.c',
  'strips.c',
  'table.c',
)
