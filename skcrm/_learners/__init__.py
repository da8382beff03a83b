"""The learning algorithms, free of scikit-learn's plumbing. One folder each."""
