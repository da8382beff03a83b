"""Self-normalised inverse propensity scoring: the risk behind Norm-POEM."""

from typing import Any

from skcrm._risks.base import Risk
from skcrm._risks.ratio import Terms
from skcrm._risks.rows import WeightedRows


class SNIPS(Risk):
    """``Σw·δ / Σw``. Swaminathan and Joachims (2015), equation 7."""

    name = "snips"
    self_normalised = True

    def terms(self, rows: WeightedRows) -> Terms:
        return rows.weighted_mean_terms(rows.losses)

    def derivatives(self, rows: WeightedRows, terms: Terms) -> list[Any]:
        return list(terms)
