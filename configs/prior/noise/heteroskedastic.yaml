heteroskedastic:
  weight: 0.2
  strength: [0.3, 0.9]
