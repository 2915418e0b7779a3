clipped:
  weight: 0.025
  kind: regression
  share: [0.03, 0.25]
