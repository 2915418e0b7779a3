parents:
  weight: 0.07
