# @package _global_
# The second stage of the checkpoint that ships with the package; docs/benchmarks.md has all three.
init: bundled
model:
  max_repeats: 4
prior:
  wide_share: 0.03
  columns:
    high_cardinality: {weight: 0.2, levels: [12, 400]}
seed:
  run: 1  # other tasks than the first stage's
train:
  steps: 6355
  learning_rate: 1.2e-3
  validate_every: 1000
  validation_tasks: 192
  monitor_tasks: 0
