"""Counterfactual risk minimisation for scikit-learn."""

from skcrm._data import (
    BanditLog,
    Candidates,
    ContinuousFeedback,
    Feedback,
    RankingFeedback,
)
from skcrm._data.encoding.encoder import TableEncoder, make_table_encoder
from skcrm._estimators.budget import BudgetClassifier
from skcrm._estimators.candidate_transformer import CandidateTransformer
from skcrm._estimators.linear_models.crm_cv import CRMClassifierCV
from skcrm._estimators.linear_models.dr_poem import DRPOEMClassifier
from skcrm._estimators.linear_models.maxent import MaxEntClassifier
from skcrm._estimators.linear_models.paper_grid import suggest_param_grid
from skcrm._estimators.linear_models.poem import NormPOEMClassifier, POEMClassifier
from skcrm._estimators.ranker import CRMRanker
from skcrm._estimators.regressor import CRMRegressor
from skcrm._estimators.stack import StackedPOEMClassifier
from skcrm._estimators.tree import PolicyTreeClassifier
from skcrm._simulation import BanditLogger
from skcrm._spaces.fixed import FixedPolicy
from skcrm._spaces.serving import action_probability, sample_actions
from skcrm.evaluation import make_counterfactual_scorer

__version__ = "0.2.0"

__all__ = [
    "BanditLog",
    "BanditLogger",
    "BudgetClassifier",
    "CRMClassifierCV",
    "CRMRanker",
    "CRMRegressor",
    "CandidateTransformer",
    "Candidates",
    "ContinuousFeedback",
    "DRPOEMClassifier",
    "Feedback",
    "FixedPolicy",
    "MaxEntClassifier",
    "NormPOEMClassifier",
    "POEMClassifier",
    "PolicyTreeClassifier",
    "RankingFeedback",
    "StackedPOEMClassifier",
    "TableEncoder",
    "action_probability",
    "make_counterfactual_scorer",
    "make_table_encoder",
    "sample_actions",
    "suggest_param_grid",
]
