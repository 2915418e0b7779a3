nominal:
  weight: 0.42
  share: [0.1, 1.4]
  levels: [2, 10]
