maximum:
  weight: 0.03
