# One job for each core of this machine. joblib tells each job its share of the cores.
defaults:
  - joblib

n_jobs: -1
batch_size: 1
