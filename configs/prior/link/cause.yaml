cause:
  weight: 0.22
  clusters: [1, 3]
