mostly_zero:
  weight: 0.18
  share: [0.1, 0.8]
