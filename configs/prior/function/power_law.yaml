power_law:
  weight: 0.035
