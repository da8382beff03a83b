"""The containers of a log: the one place where a log is checked."""

from skcrm._data.bandit_log import BanditLog
from skcrm._data.candidates import Candidates
from skcrm._data.continuous_feedback import ContinuousFeedback
from skcrm._data.feedback import Feedback, as_feedback
from skcrm._data.ranking_feedback import RankingFeedback

__all__ = [
    "BanditLog",
    "Candidates",
    "ContinuousFeedback",
    "Feedback",
    "RankingFeedback",
    "as_feedback",
]
