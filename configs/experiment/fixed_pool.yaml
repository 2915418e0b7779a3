# @package _global_
# How many tasks does it take before a network stops recalling tasks and starts learning them?
# Twelve rows say little about a wave, so knowing the task in advance is worth much here.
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
