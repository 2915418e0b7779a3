rounded:
  weight: 0.3
  share: [0.2, 1.5]
