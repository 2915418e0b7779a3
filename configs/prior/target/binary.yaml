binary:
  weight: 0.21
  kind: binary
  minority: [0.25, 0.5]
