hubs:
  weight: 0.1
