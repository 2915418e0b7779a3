duplicate_rows:
  weight: 0.06
  share: [0.03, 0.4]
