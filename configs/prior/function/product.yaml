product:
  weight: 0.03
