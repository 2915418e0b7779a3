threshold:
  weight: 0.03
  steps: [1, 12]
