none:
  weight: 0.97
