chain:
  weight: 0.1
