oscillator:
  weight: 0.005
  frequency: [4, 16]
