latent:
  weight: 0.22
