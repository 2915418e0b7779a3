defaults:
  - base
  - prior: null # that of the run
  - _self_
