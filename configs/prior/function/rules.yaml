rules:
  weight: 0.04
  count: [1, 10]
  conditions: [2, 3]
