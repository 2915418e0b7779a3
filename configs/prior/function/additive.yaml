additive:
  weight: 0.2
  bend: [0.2, 3.0]
  interacting: 0.5
