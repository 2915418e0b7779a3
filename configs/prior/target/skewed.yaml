skewed:
  weight: 0.09
  kind: regression
  strength: [0.2, 1.0]
