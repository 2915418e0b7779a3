imbalanced:
  weight: 0.09
  kind: binary
  minority: [0.04, 0.25]
