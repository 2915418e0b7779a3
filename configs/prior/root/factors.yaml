factors:
  weight: 0.4
  count: [1, 6]
  residual: [0.08, 1.0]
