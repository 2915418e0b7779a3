laplace:
  weight: 0.15
