# @package _global_
# The classroom run: attention only, 2,000 episodes, plain AdamW at a constant rate.
defaults:
  - override /model: plain
  - override /prior: linear_chain

train:
  steps: 250
  batch_size: 8
  optimizer: adamw
  learning_rate: 3e-4
  warmup_steps: 0
  decay_share: 0.0
  weight_decay: 0.0
  clip: 1.0
  validate_every: 100
  validation_tasks: 100
