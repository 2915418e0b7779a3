# @package _global_
# The first half hour, on 2 cores, of the checkpoint that ships with the package.
# docs/benchmarks.md has the `resume=` that follows it.
train:
  steps: 5836
  validate_every: 1000
  validation_tasks: 192
