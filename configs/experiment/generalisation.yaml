# @package _global_
# When do training, held-out and OOD loss diverge? The tasks are those of fixed_pool. The run
# without a pool is the control: it is scored on the other run's 64 tasks as well.
defaults:
  - fixed_pool
  - _self_

train:
  steps: 1500
  validate_every: 100
  validation_tasks: 128
  monitor_tasks: 112
  monitor_pool: 64

hydra:
  sweeper:
    params:
      train.task_pool: 64,null
