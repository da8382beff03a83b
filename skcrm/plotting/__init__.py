"""Pictures of weights, risks and searches. They need the extra ``plot``."""

from skcrm.plotting._risks import RiskDisplay
from skcrm.plotting._search import SearchDisplay
from skcrm.plotting._weights import WeightDisplay

__all__ = ["RiskDisplay", "SearchDisplay", "WeightDisplay"]
