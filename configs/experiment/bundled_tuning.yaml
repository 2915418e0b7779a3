# @package _global_
# The last stage of the bundled model: more passes that only tune the kernel, on a prior between those
# of the two stages before it. Give it init=RUN, with the run of experiment=bundled_levels.
defaults:
  - bundled

model:
  max_repeats: 5
  max_attention_rows: 10000
prior:
  features: [3, 70]
  context_rows: [50, 1500]
  small_share: 0.6
  noise_scale: [0.02, 2.3]
  columns:
    high_cardinality: {weight: 0.35, share: [0.1, 3], levels: [16, 600]}
seed:
  run: 4
train:
  steps: 1500
  learning_rate: 1.0e-3
  validate_every: 1500
  validation_tasks: 64
