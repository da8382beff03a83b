"""The scikit-learn shells around the training layer."""
