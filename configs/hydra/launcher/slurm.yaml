# One SLURM job for each run. Add your cluster's hydra.launcher.partition=... and the like.
defaults:
  - submitit_slurm

cpus_per_task: 2  # a default step is two shards
mem_gb: 4
timeout_min: 60
