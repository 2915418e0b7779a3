# What every command starts from. `schema` is the command's dataclass, with its defaults.
defaults:
  - schema
  - _self_

# mtp makes the run folders itself, so Hydra is told to write nothing.
hydra:
  output_subdir: null
  sweep: {dir: ., subdir: .}
  job: {name: mtp, chdir: false}
  job_logging: {root: null}
  hydra_logging: {root: null}
