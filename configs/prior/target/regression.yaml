regression:
  weight: 0.22
  kind: regression
