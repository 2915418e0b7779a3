star:
  weight: 0.15
