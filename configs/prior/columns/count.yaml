count:
  weight: 0.22
  share: [0.1, 1.0]
