# @package _global_
# Both networks on the narrowest prior, which `mtp eval-ood run=sweep ood=axes` then shifts.
defaults:
  - override /prior: linear_chain

model:
  width: 32
train:
  steps: 600
  validation_tasks: 64
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: plain,ridge
