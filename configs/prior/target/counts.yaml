counts:
  weight: 0.025
  kind: regression
  mean: [1, 50]
