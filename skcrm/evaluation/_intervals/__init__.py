"""Confidence intervals on a risk, and on a difference of two."""
