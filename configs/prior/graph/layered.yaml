layered:
  weight: 0.1
  layers: [2, 3]
