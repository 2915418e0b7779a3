near_copies:
  weight: 0.12
  share: [0.2, 0.8]
  jitter: [0.005, 0.08]
