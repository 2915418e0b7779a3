parents:
  weight: 0.04
