zero_inflated:
  weight: 0.02
  kind: regression
  zeros: [0.15, 0.7]
