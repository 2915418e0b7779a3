irrelevant:
  weight: 0.15
  share: [0.1, 0.9]
