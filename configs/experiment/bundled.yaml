# @package _global_
# The main stage of the bundled model, whose recipe is in docs/benchmarks.md. Its prior has more of
# what is common in real tables: two classes, a rare class, a weak signal, and many small trends.
init: bundled
model:
  max_repeats: 4
  derive_columns: true
prior:
  group_size: 8
  wide_share: 0.02
  noise_scale: [0.03, 2.5]
  relevant: [0.25, 4.0]
  function:
    linear: {weight: 0.3}
  combiner:
    trend: {weight: 0.4}
  target:
    binary: {weight: 0.28}
    imbalanced: {weight: 0.22, minority: [0.03, 0.25]}
    multiclass: {weight: 0.14}
    ordered: {weight: 0.06}
    many_class: {weight: 0.02}
  columns:
    high_cardinality: {weight: 0.2, levels: [12, 400]}
seed:
  run: 2  # other tasks than the earlier stages'
train:
  steps: 4400
  batch_size: 16
  shard_size: 8
  learning_rate: 1.5e-3
  decay_share: 0.8
  validate_every: 1100
  validation_tasks: 256
  monitor_tasks: 0
