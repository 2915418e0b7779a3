"""The scikit-learn interfaces."""
