rating:
  weight: 0.02
  kind: regression
  steps: [0.8, 3.0]
