# @package _global_
# How well does training on one family of functions transfer to the others?
defaults:
  - override /prior: linear_chain
  - override /prior/graph: independent # the target reads every column
  - override /prior/target: regression

model:
  width: 32
prior:
  features: [2, 3]
  context_rows: [32, 64]
train:
  steps: 500
  shard_size: 8
  validate_every: 100
  validation_tasks: 32
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: plain,ridge
      prior/function: linear,threshold,sinusoid,interaction
