# @package _global_
# A narrow prior, which `mtp eval-ood run=sweep ood=axes` then shifts. The columns are independent
# and the target reads them all, so each further feature is one more weight to estimate.
defaults:
  - override /model: transformer
  - override /prior: linear_chain
  - override /prior/graph: independent
  - override /prior/target: [binary, regression]

model:
  layers: [column, row, icl, icl]
prior:
  features: [2, 8]
  context_rows: [16, 64]
  query_rows: [32, 32]
  group_size: 8
train:
  steps: 2500
  shard_size: 8
  objective: nll
  validate_every: 500
  validation_tasks: 64
  monitor_tasks: 0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      seed.run: 0,1,2
