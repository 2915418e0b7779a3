nearly_none:
  weight: 0.03
  factor: 0.05
