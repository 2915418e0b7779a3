multiplied:
  weight: 0.05
