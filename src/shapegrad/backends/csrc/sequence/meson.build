kernel_sources += files(
  'attention.c',
  'attention_decode.c',
  'cross_entropy.c',
  'dropout.c',
  'embedding.c',
  'norm.c',
  'recurrence.c',
  'softmax.c',
  'table.c',
)
