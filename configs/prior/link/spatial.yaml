spatial:
  weight: 0.03
  places: [4, 24]
