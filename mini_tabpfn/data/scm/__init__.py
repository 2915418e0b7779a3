"""The built-in prior: random structural causal models (SCMs) that generate tables."""
