duplicate_rows:
  weight: 0.04
  share: [0.03, 0.4]
