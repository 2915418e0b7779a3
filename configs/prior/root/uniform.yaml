uniform:
  weight: 0.13
