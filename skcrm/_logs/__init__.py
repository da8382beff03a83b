"""The containers of a log: the one place where a log is checked."""

from skcrm._logs.bandit_log import BanditLog
from skcrm._logs.candidates import Candidates
from skcrm._logs.feedback import Feedback, as_feedback

__all__ = ["BanditLog", "Candidates", "Feedback", "as_feedback"]
