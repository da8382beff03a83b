"""The direct method, corrected by the importance-weighted residuals."""

from skcrm._risks.base import Risk
from skcrm._risks.ratio import Terms
from skcrm._risks.rows import WeightedRows


class DoublyRobust(Risk):
    """``mean(E_h[δ̂(x,·)] + w·(δ − δ̂(x,a)))``.

    Dudík, Langford and Li (2011), "Doubly Robust Policy Evaluation and Learning".
    """

    name = "dr"
    needs_model = True

    def terms(self, rows: WeightedRows) -> Terms:
        return rows.mean_terms(rows.expected + rows.weights * rows.residuals)


class SelfNormalisedDoublyRobust(Risk):
    """``mean(E_h[δ̂(x,·)]) + Σw·(δ − δ̂(x,a)) / Σw``."""

    name = "sndr"
    needs_model = True
    self_normalised = True

    def terms(self, rows: WeightedRows) -> Terms:
        correction = rows.weighted_mean_terms(rows.residuals)
        return *rows.mean_terms(rows.expected), *correction
