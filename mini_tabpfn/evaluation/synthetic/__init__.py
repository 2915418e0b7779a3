"""Scores on synthetic tasks: held-out ones, shifted ones, and the curves of a training run."""
