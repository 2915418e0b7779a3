"""Choosing a model for one real table: its splits, checks for leaks, the search and the test."""
