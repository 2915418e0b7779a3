gated:
  weight: 0.06
