outliers:
  weight: 0.1
  rate: [0.002, 0.03]
