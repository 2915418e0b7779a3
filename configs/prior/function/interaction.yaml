interaction:
  weight: 0.02
  pairs: [1, 5]
