"""Checks of a log itself, whatever the policy."""
