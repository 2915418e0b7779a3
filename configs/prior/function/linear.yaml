linear:
  weight: 0.2
