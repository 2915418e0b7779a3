heavy_tailed:
  weight: 0.12
  strength: [0.5, 1.0]
