# @package _global_
# The last stage of the checkpoint that ships with the package: longer tables, half of them with
# columns of many levels. Give it init=RUN, with the run of experiment=bundled.
model:
  max_repeats: 4
prior:
  features: [3, 60]
  context_rows: [60, 1000]
  small_share: 0.3
  wide_share: 0.01
  columns:
    high_cardinality: {weight: 0.5, share: [0.1, 3], levels: [20, 600]}
seed:
  run: 2
train:
  steps: 800
  learning_rate: 5.0e-4
  validate_every: 800
  validation_tasks: 64
  monitor_tasks: 0
