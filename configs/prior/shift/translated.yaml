translated:
  weight: 0.015
  distance: [0.2, 1.0]
