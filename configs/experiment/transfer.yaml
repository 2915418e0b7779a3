# @package _global_
# How well does training on one family of functions transfer to the others?
defaults:
  - override /model: transformer
  - override /prior: linear_chain
  - override /prior/graph: independent # the target reads every column
  - override /prior/target: regression

model:
  layers: [column, row, icl, icl]
prior:
  features: [2, 2]
  context_rows: [32, 48]
  query_rows: [32, 32]
  group_size: 8
train:
  steps: 1000
  shard_size: 8
  objective: nll
  validate_every: 500
  validation_tasks: 64
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      prior/function: linear,threshold,sinusoid,interaction
      seed.run: 0,1,2
