high_cardinality:
  weight: 0.1
  share: [0.05, 0.3]
  levels: [12, 100]
