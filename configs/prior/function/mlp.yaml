mlp:
  weight: 0.15
  units: [2, 32]
  gain: [0.4, 2.0]
