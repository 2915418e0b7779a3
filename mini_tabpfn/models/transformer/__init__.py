"""A Transformer that learns in context. Read `network.py`; docs/transformer.md has its results.

A tensor's name ends in its shape: `x_BCP` has the axes B, C and P. A 1 is an axis that broadcasts,
and a second underscore, as in `tokens__NW`, stands for any leading axes.

====== ==========================================================================================
Letter Axis
====== ==========================================================================================
B      episodes in the batch
C, Q   context rows, query rows
N      rows of either kind; in a `Block`, the tokens that attend
S      the tokens that they attend to
P      columns of the table
K      outputs: one for a number or for two classes, and otherwise one for each class
W      `model.width`, the length of every token
H, D   attention heads, and the length of one head's key
I, T   inducing points of a column (8), and CLS tokens of a row (4)
F      features; how many depends on the map that reads or writes them
M      components of the predicted Gaussian mixture (4)
====== ==========================================================================================
"""
