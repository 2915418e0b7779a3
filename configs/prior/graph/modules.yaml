modules:
  weight: 0.1
  groups: [2, 4]
