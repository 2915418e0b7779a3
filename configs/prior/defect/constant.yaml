constant:
  weight: 0.03
