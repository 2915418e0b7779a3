indicator:
  weight: 0.22
  share: [0.08, 1.1]
