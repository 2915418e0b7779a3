gaussian_linear:
  weight: 1.0
