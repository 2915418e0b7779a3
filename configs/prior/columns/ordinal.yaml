ordinal:
  weight: 0.3
  share: [0.1, 1.3]
  levels: [3, 12]
