"""How good is a policy, and does it beat the running one? Told from a log alone."""

from skcrm.evaluation._scorer import make_counterfactual_scorer

__all__ = ["make_counterfactual_scorer"]
