# @package _global_
# With how many training tasks does a network stop recalling them and learn from its context?
# A task is a random table from 16 levels to a class. Twelve rows show only some of the levels, and
# the classes of the others can be recalled but not inferred.
defaults:
  - override /model: transformer
  - override /prior: linear_chain
  - override /prior/columns: nominal
  - override /prior/link: observed
  - override /prior/target: binary

model:
  layers: [column, row, icl, icl]
prior:
  features: [1, 1]
  context_rows: [12, 12]
  query_rows: [16, 16]
  noise_scale: [0.1, 0.1]
  columns:
    nominal: {weight: 1, share: [1, 1], levels: [16, 16]}
train:
  steps: 1000
  batch_size: 16
  shard_size: 16
  objective: nll
  validate_every: 250
  validation_tasks: 32
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      train.task_pool: 16,64,256,null
      seed.run: 0,1,2
