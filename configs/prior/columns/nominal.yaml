nominal:
  weight: 0.42
  share: [0.12, 1.6]
  levels: [2, 10]
