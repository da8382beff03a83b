"""The scikit-learn shells around the learners."""
