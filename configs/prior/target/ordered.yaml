ordered:
  weight: 0.08
  kind: multiclass
