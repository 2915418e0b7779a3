factors:
  weight: 0.32
  count: [1, 6]
  residual: [0.08, 1.2]
