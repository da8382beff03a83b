"""From a file of any format to a log that is ready to learn from, and back."""
