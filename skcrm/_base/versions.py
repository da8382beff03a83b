"""What differs between the supported versions of scikit-learn."""

from typing import Any

from sklearn.linear_model import LogisticRegression


def logistic_regression(C: float, **options: Any) -> LogisticRegression:
    """Return a model with this `C`, which version 1.10 renames to ``alpha=1/C``."""
    model = LogisticRegression(**options)
    strength = {"alpha": 1 / C} if hasattr(model, "alpha") else {"C": C}
    return model.set_params(**strength)
