joint:
  weight: 0.5
