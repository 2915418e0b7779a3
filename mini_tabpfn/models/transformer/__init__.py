"""A Transformer that learns in context. `network.py` is all of it; see docs/transformer.md."""
