"""What each command does: one module for each, with a function `run(config, folder)`.

A module is imported only when its command runs. Its keys are in `cli/configs`, under the same name.
"""
