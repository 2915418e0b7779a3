# @package _global_
# The stage of the bundled model that teaches it to repeat a ridge layer. Give it init=RUN, as in the
# recipe in docs/benchmarks.md.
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
