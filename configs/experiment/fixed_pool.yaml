# @package _global_
# With how many training tasks does a network stop memorising them and learn from its context?
# Twelve rows say little about a sinusoid, so a network gains much by memorising the tasks.
defaults:
  - override /model: plain
  - override /prior: linear_chain
  - override /prior/function: sinusoid
  - override /prior/target: regression

model:
  width: 32
prior:
  features: [1, 1]
  context_rows: [12, 12]
  noise_scale: [0.1, 0.1]
  function:
    sinusoid:
      frequency: [2, 4]
train:
  steps: 600
  shard_size: 8
  validate_every: 100
  validation_tasks: 32
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.task_pool: 4,16,128,null
