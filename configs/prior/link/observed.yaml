observed:
  weight: 0.43
