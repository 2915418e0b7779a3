latent:
  weight: 0.26
