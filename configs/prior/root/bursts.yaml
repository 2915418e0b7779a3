bursts:
  weight: 0.08
