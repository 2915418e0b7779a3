trend:
  weight: 0.23
  strength: [0.3, 3.0]
