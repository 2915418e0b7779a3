"""The ridge network: a Gaussian process whose hyperparameters a neural network chooses.

docs/model.md derives it and lists the files in reading order. Start with `network.py`.

A tensor's name ends in its shape: `cells_BCPF` has the axes B, C, P and F. A digit is an axis of
that length, such as the 1 that broadcasts in `noise_BC1`.

====== ==========================================================================================
Letter Axis
====== ==========================================================================================
B      episodes in the batch
C, Q   context rows, query rows
N      rows of either kind, in code that serves both
P      columns of the table
F      features of one cell (16)
Z      scores among those features: the z-score and the normal score (2)
U      thermometer bins among those features (13)
D      features of one row (P x F)
K      outputs: one for each class, or two for a numeric target
T      Matern terms of the kernel: smooth and local (2)
R      sets of ARD weights: one for each Matern term, and one for the linear term (3)
A      amplitudes of a row: one for each Matern term, and one for its noise (3)
S      hyperparameters of the kernel (6)
X      coordinates of a row in a Matern term: its D features, and 3 for each output
W, V   `model.width`, and half of it
H, J   attention heads (3), and coordinates of one head's key
I      hidden units of the network that mixes a pair of columns (W / 4)
M      components of the predicted Gaussian mixture (4)
G      nominal columns that have rare levels
L      ids of the rare levels in such a column
O      global features, which link the blocks of a large context
Y      coordinates of the sketch by which a large context is cut into blocks (64)
E      auxiliary features; how many depends on the network that reads them
====== ==========================================================================================

ARD, automatic relevance determination, gives each feature a weight of its own in the kernel.

Auxiliary features (`aux_features`) are the statistics that the small networks read. Each list of
them is one group of hand-set constants with one purpose: a log or asinh tames a statistic's tails,
a small number under the log keeps it finite, and a shift and a scale bring it to about zero mean
and unit size, which a short training run has no time to learn. Their exact values mean nothing,
but trained weights depend on them.
"""
