normal:
  weight: 0.2
