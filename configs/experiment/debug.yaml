# @package _global_
# A second of training that goes through every part of the trainer.
defaults:
  - override /prior: linear_chain

model:
  width: 32
train:
  steps: 12
  warmup_steps: 2
  validate_every: 6
  validation_tasks: 8
  monitor_tasks: 4
