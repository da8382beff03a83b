"""The learner of ranked lists."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skcrm._base.jobs import Jobs
from skcrm._base.parameters import check_number
from skcrm._base.threads import block_threads
from skcrm._base.typing import Array, Seed
from skcrm._data import RankingFeedback
from skcrm._data.checks import check_sample_weight
from skcrm._data.ranking_feedback import check_slates
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import check_contexts, check_rows, unpack_log
from skcrm._estimators.common.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.common.policy_mixin import PolicyMixin
from skcrm._estimators.common.splits import make_splits
from skcrm._learners.ranking.fitting import learn_ranker
from skcrm._learners.ranking.scores import Scorer
from skcrm._optim.problem import Problem
from skcrm._spaces import ActionSpace
from skcrm._spaces.policy import as_policy
from skcrm._spaces.ranking.assumptions import as_logger
from skcrm._spaces.ranking.slates import Slates


class CRMRanker(LogMixin, PolicyMixin, BaseEstimator):
    """Learn to rank each row's candidates from a log of slates.

    The policy gives every candidate a score. `predict` lists the highest scores, and
    `sample` draws slot after slot by a softmax over the candidates that are left,
    which is the Plackett-Luce distribution.

    It fits a loss model that is additive over the slots, and every counterfactual
    objective that the log's columns allow. The one whose lists do best on held-out
    rows is kept.

    `score` weighs whole slates, which is noisy, unless the log has only marginals. In a
    search, prefer ``make_counterfactual_scorer(assume=...)``.

    Parameters
    ----------
    n_slots : int, default=None
        The length of the lists that it gives. By default that of the logged slates.
    logger : fitted ranker or classifier, default=None
        The policy that drew the slates. If only whole slates have a loss, it allows
        the pseudo-inverse objective. It is never cloned or refitted.
    cv : int, cross-validation generator or iterable, default=4
        A number of folds keeps rows with identical candidates together.
    n_jobs : int, default=None
        How many trees are grown at once. The rest uses the BLAS library's threads.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds and the trees.
    verbose : int, default=0
        If positive, show progress on standard error.

    Attributes
    ----------
    objective_ : str
        The name of the variant that was kept.
    cv_results_ : dict of ndarray
        For each variant its ``"objective"``, its held-out ``"risk"``, the
        ``"std_error"`` of its difference from the first, its ``"mean_weight"`` and its
        ``"effective_sample_size"``.
    assume_ : {"position", "cascade", "additive"} or None
        The assumption under which the variants were judged.
    coef_ : ndarray of shape (n_features,)
        The linear part of the scores.
    forests_ : list of ExtraTreesRegressor
        Models of a candidate's loss, one from each fold; none if they did not help.
    forest_weight_ : float
        The factor of their mean prediction in the scores.
    forest_columns_ : ndarray
        The features that they see.
    n_slots_ : int
        The length of the lists.
    action_space_ : "ranking"
        The kind of action.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The features' names, if the candidates had them.

    Examples
    --------
    >>> import numpy as np
    >>> from skcrm import Candidates, CRMRanker, RankingFeedback
    >>> rng = np.random.RandomState(0)
    >>> quality = rng.uniform(size=(200, 4))
    >>> X = Candidates(quality.reshape(-1, 1), counts=[4] * 200)
    >>> slates = rng.uniform(size=(200, 4)).argsort(axis=1)[:, :2]
    >>> losses = -np.take_along_axis(quality, slates, axis=1)
    >>> feedback = RankingFeedback(slates, losses, np.tile([1 / 4, 1 / 3], (200, 1)))
    >>> ranker = CRMRanker(random_state=0).fit(X, feedback)
    >>> ranker.predict(Candidates([[0.5], [0.1], [0.9]], counts=[3]))
    array([[2, 0]])
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    __metadata_request__fit: ClassVar = LOG_METADATA | {"groups": True}

    def __init__(
        self,
        *,
        n_slots: int | None = None,
        logger: Any = None,
        cv: Any = 4,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.n_slots = n_slots
        self.logger = logger
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    @with_shared_docs()
    def fit(
        self,
        X: Any,
        y: Any = None,
        losses: Any = None,
        propensities: Any = None,
        *,
        actions: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Learn from a log of slates.

        Parameters
        ----------
        X : Candidates or BanditLog
            Each row's candidates, or a whole log.
        y : RankingFeedback or array-like of shape (n_rows, n_slots)
            All the feedback, or the logged slates.
        losses : array-like of shape (n_rows,) or (n_rows, n_slots), default=None
            The loss of each slate or of each slot; lower is better.
        propensities : array-like of shape (n_rows,) or (n_rows, n_slots), default=None
            The probability of each slate, or of each slot given those above.
        {counts}
        {groups}

        Returns
        -------
        self
            The fitted ranker.
        """
        check_number("n_slots", self.n_slots, 1, integer=True, options=[None])
        jobs = Jobs(self.n_jobs, self.verbose)
        X, y = unpack_log(X, y, losses, propensities, actions, RankingFeedback)
        Slates.check_feedback(y)
        rows, space = check_rows(self, X, y, sample_weight)
        counts = check_sample_weight(sample_weight, len(y))
        kept, logger = np.flatnonzero(counts), None
        if self.logger is not None:
            drawn: Any = as_policy(self.logger).distribution(X, y)
            logger = as_logger(drawn, y).take(kept)
        rng = check_random_state(self.random_state)
        with block_threads():
            problem = Problem(rows, space)
            splits, _ = make_splits(
                self.cv, problem.whole, y, sample_weight, groups, rng
            )
            outcome = learn_ranker(problem, y[kept], splits, logger, jobs, rng)
        self.coef_, self.forests_, self.forest_weight_, self.forest_columns_ = (
            outcome.scorer
        )
        self.cv_results_, self.assume_ = outcome.results, outcome.assume
        self.objective_ = str(outcome.results["objective"][outcome.best])
        self.n_slots_ = self.n_slots or y.slates.shape[1]
        self.action_space_, self._saw_feedback = Slates.name, True
        self._warn(outcome.trouble)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's best candidates, from the first slot down.

        Parameters
        ----------
        X : Candidates
            Each row's candidates.

        Returns
        -------
        ndarray of shape (n_rows, n_slots)
            Positions among the candidates, padded with -1 where a row has too few.
        """
        return super().predict(X)

    def marginals(
        self,
        X: Any,
        slates: Any,
        *,
        epsilon: float = 0.0,
        greedy: bool = False,
        available: Any = None,
    ) -> Array:
        """Return the chance that `sample` puts each slot's candidate in that slot.

        Parameters
        ----------
        X : Candidates
            Each row's candidates.
        slates : array-like of shape (n_rows, n_slots)
            Positions among the candidates, padded with -1.
        epsilon : float, default=0.0
            The chance of a uniformly drawn slate, as it was passed to `sample`.
        greedy : bool, default=False
            Whether the other slates were those of `predict`.
        available : array-like of bool, default=None
            The candidates that could be drawn, as it was passed to `sample`.

        Returns
        -------
        ndarray of shape (n_rows, n_slots)
            The `marginals` of the next `RankingFeedback`; 1 in empty slots.
        """
        check_number("epsilon", epsilon, 0, 1, brackets="[]")
        policy: Any = as_policy(self, greedy=greedy).distribution(X)
        if available is not None:
            policy = policy.explore_within(available, 0.0)
        return policy.explore(epsilon).marginals_of(check_slates(slates))

    def _read_scores(self, read: Callable[[ActionSpace, Array], Any], X: Any) -> Any:
        check_is_fitted(self)
        space = Slates.restore(X, np.arange(self.n_slots_))
        features = check_contexts(self, X, reset=False).features
        scorer = Scorer(
            self.coef_, self.forests_, self.forest_weight_, self.forest_columns_
        )
        return read(space, scorer(features)[:, None])

    def __sklearn_clone__(self) -> Self:
        # The logger is a fact about the log, which a clone must not unfit.
        copy = BaseEstimator.__sklearn_clone__(self)
        copy.logger = self.logger
        return copy

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        # X is Candidates, which the common checks cannot make.
        tags.input_tags.two_d_array = False
        return tags
