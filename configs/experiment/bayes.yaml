# @package _global_
# How far is each network from the best possible predictor? On this prior, that one is known.
defaults:
  - override /prior: gaussian_linear

model:
  width: 32
train:
  steps: 1000
  shard_size: 8
  validation_tasks: 64
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: plain,ridge
