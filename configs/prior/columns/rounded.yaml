rounded:
  weight: 0.45
  share: [0.3, 2.0]
