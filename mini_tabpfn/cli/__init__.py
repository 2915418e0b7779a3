"""The `mtp` command line. Hydra is used here and nowhere else."""
