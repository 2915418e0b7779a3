grid:
  weight: 0.07
  levels: [2, 8]
