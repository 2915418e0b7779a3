# The defaults of the `train.*` keys are in mini_tabpfn/training/config.py.
defaults:
  - base
  - prior: default
  - model: ridge
  - _self_
  - experiment: null
