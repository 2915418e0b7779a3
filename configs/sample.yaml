defaults:
  - base
  - prior: default
  - _self_
