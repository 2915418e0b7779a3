normal:
  weight: 0.15
