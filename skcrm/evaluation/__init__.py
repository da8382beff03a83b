"""How good is a policy, and does it beat the running one? Told from a log alone."""

from skcrm.evaluation._audit.check_log import LogReport, check_log
from skcrm.evaluation._compare import compare
from skcrm.evaluation._decision.report import policy_report
from skcrm.evaluation._decision.result import PolicyReport
from skcrm.evaluation._estimate import estimate_risk
from skcrm.evaluation._propensities import estimate_propensities
from skcrm.evaluation._results.comparison import Comparison
from skcrm.evaluation._results.risk_estimate import RiskEstimate
from skcrm.evaluation._scorer import CounterfactualScorer, make_counterfactual_scorer
from skcrm.evaluation._shares import estimate_logger_shares

__all__ = [
    "Comparison",
    "CounterfactualScorer",
    "LogReport",
    "PolicyReport",
    "RiskEstimate",
    "check_log",
    "compare",
    "estimate_logger_shares",
    "estimate_propensities",
    "estimate_risk",
    "make_counterfactual_scorer",
    "policy_report",
]
