quadratic:
  weight: 0.03
  rank: [1, 6]
