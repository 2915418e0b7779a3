sinusoid:
  weight: 0.02
  frequency: [0.7, 2.5]
