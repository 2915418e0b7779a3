decision_tree:
  weight: 0.05
  depth: [2, 6]
