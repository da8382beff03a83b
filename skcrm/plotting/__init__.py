"""Pictures of policies, weights, risks and searches. They need the extra ``plot``."""

from skcrm.plotting._actions import ActionDisplay
from skcrm.plotting._budget import BudgetDisplay
from skcrm.plotting._risks import RiskDisplay
from skcrm.plotting._search import SearchDisplay
from skcrm.plotting._tree import TreeDisplay
from skcrm.plotting._weights import WeightDisplay

__all__ = [
    "ActionDisplay",
    "BudgetDisplay",
    "RiskDisplay",
    "SearchDisplay",
    "TreeDisplay",
    "WeightDisplay",
]
