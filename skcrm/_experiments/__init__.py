"""The experiments of Swaminathan and Joachims (2015), through the public API."""
