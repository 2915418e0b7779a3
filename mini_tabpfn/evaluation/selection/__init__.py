"""Choosing a model for one real table: splits, the search, and checks for leaks."""
