contrast:
  weight: 0.1
