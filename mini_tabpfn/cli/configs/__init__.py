"""The keys of each command: one module for each, with a dataclass named `Config`.

The docstring of a `Config` is the command's help, and its `__post_init__` checks names and ranges.
Nothing here imports torch, so help, completion and the checks of a sweep are quick.
"""
