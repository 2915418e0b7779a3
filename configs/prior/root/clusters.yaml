clusters:
  weight: 0.2
  count: [1, 24]
  spread: [0.1, 1.0]
