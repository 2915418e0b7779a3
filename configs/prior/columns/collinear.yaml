collinear:
  weight: 0.2
  share: [0.1, 0.5]
  residual: [0.02, 0.5]
