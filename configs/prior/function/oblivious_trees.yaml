oblivious_trees:
  weight: 0.07
  trees: [1, 12]
  depth: [1, 4]
