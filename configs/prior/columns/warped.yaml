warped:
  weight: 0.6
  share: [0.25, 1.6]
