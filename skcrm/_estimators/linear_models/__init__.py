"""The estimators of linear policies."""
