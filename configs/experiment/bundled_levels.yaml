# @package _global_
# The last stage of the bundled model: longer tables, half of them with columns of many levels. Give
# it init=RUN, with the run of experiment=bundled.
defaults:
  - bundled

model:
  max_repeats: 3  # a fourth pass gains little
  max_attention_rows: 10000
prior:
  group_size: 4
  features: [3, 60]
  context_rows: [80, 1800]
  small_share: 0.3
  wide_share: 0.01
  columns:
    high_cardinality: {weight: 0.5, share: [0.1, 3], levels: [20, 600]}
seed:
  run: 3
train:
  steps: 1100
  batch_size: 8
  shard_size: 4
  learning_rate: 5.0e-4
  validate_every: 1100
  validation_tasks: 64
