fourier:
  weight: 0.09
  frequency: [0.3, 2.0]
