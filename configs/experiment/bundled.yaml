# @package _global_
# The checkpoint that ships with the package: the default recipe, for about 30 minutes on 2 cores.
train:
  steps: 4800
  validate_every: 400
  validation_tasks: 128
