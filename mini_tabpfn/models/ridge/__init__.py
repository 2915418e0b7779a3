"""The ridge network: a Gaussian process whose hyperparameters a neural network chooses."""
