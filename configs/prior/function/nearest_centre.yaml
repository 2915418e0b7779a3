nearest_centre:
  weight: 0.03
  centres: [1, 16]
