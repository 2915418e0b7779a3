multiclass:
  weight: 0.19
  kind: multiclass
