"""Run folders: their manifests and provenance, and finding and comparing runs."""
