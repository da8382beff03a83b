"""The direct method: the loss that a model expects of the policy."""

from skcrm._risks.base import Risk
from skcrm._risks.ratio import Terms
from skcrm._risks.rows import WeightedRows


class Direct(Risk):
    """``mean(E_h[δ̂(x,·)])``."""

    name = "dm"
    setting = None
    needs_model = True

    def terms(self, rows: WeightedRows) -> Terms:
        return rows.mean_terms(rows.expected)

    def bias(self, max_weight: float) -> str:
        return "the loss model's own error"
