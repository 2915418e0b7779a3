summed:
  weight: 0.03
