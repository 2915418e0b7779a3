"""Upgrades of the files that earlier versions stored. No other folder knows an old format."""
