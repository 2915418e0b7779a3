cause:
  weight: 0.26
  clusters: [1, 3]
