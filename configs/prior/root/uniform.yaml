uniform:
  weight: 0.1
