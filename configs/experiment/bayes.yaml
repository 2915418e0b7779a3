# @package _global_
# How far is each network from the best possible predictor? On this prior, that one is known.
defaults:
  - override /prior: gaussian_linear

model:
  width: 32
prior:
  group_size: 8
train:
  steps: 1500
  shard_size: 8
  objective: nll
  validate_every: 500
  validation_tasks: 64
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: transformer,ridge
      seed.run: 0,1,2
