"""Pretraining: losses, optimiser, loop and checkpoints."""
