gaussian:
  weight: 0.5
