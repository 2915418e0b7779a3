integer_coded:
  weight: 0.08
  share: [0.1, 0.6]
  levels: [3, 12]
