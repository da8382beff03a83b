"""Vowpal Wabbit's formats, whose features are named and hashed: text and DSJSON."""
