"""TabNet (Arik and Pfister, 2019), with all members of an ensemble trained in one batched pass.

Read `network.py` first, then `layers.py`, `masks.py` and `fitting.py`. The shape letters are:

M  members of the ensemble      N  rows                S  decision steps
P  numeric inputs               C  nominal columns     E  embedding size
D  inputs, which is P + C x E   L  embedding rows      K  outputs
W  any hidden width             G  groups of inputs, each of which gets one mask value
"""
