observed:
  weight: 0.4
