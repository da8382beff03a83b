"""Ranked lists: their distribution, and the weights of logged ones."""
