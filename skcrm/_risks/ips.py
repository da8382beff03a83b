"""Inverse propensity scoring: the risk behind POEM."""

from typing import Any

from skcrm._risks.base import Risk
from skcrm._risks.ratio import Terms
from skcrm._risks.rows import WeightedRows


class IPS(Risk):
    """``mean(w·δ)``. Swaminathan and Joachims (2015), equation 2."""

    name = "ips"

    def terms(self, rows: WeightedRows) -> Terms:
        return rows.mean_terms(rows.weights * rows.losses)

    def derivatives(self, rows: WeightedRows, terms: Terms) -> list[Any]:
        return [terms[0], None]
