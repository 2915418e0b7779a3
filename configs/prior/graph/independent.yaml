independent:
  weight: 0.15
