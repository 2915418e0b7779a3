# @package _global_
# When do training, held-out and OOD loss diverge? One run has 8 tasks, the other ever new ones.
defaults:
  - override /model: plain
  - override /prior: linear_chain
  - override /prior/function: sinusoid
  - override /prior/target: [binary, regression]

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
  steps: 800
  validate_every: 80
  validation_tasks: 64
  monitor_tasks: 64

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.task_pool: 8,null
