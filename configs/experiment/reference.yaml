# @package _global_
# The classroom run: the Transformer, 2,000 episodes, the mean query loss, AdamW at a constant rate.
defaults:
  - override /model: transformer
  - override /prior: linear_chain

train:
  steps: 250
  batch_size: 8
  objective: nll
  optimizer: adamw
  learning_rate: 3e-4
  warmup_steps: 0
  decay_share: 0.0
  weight_decay: 0.0
  clip: 1.0
  validate_every: 100
  validation_tasks: 100
