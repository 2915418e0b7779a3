"""Synthetic tasks: the episode contract and the prior that draws them."""
