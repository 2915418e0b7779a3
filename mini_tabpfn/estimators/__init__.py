"""The scikit-learn estimators: the pretrained model, the classical baselines, and their storage."""
