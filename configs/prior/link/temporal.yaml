temporal:
  weight: 0.02
  memory: [0.6, 0.97]
  forecast: 0.3
