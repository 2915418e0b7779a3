"""Tasks to learn from: the episode contract, the `TaskSource` protocol and the built-in prior."""
