many_class:
  weight: 0.03
  kind: multiclass
  classes: [11, 20]
