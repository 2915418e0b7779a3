"""The components that a task is assembled from, with one module for each axis of the prior."""
