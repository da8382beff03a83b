"""The learner of prices, bids and doses."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression
from sklearn.utils import Tags, check_random_state, check_X_y
from sklearn.utils.validation import check_is_fitted

from skcrm._base.jobs import Jobs
from skcrm._base.seeds import MAX_SEED
from skcrm._base.threads import block_threads
from skcrm._base.typing import Array, Matrix, Seed
from skcrm._data import ContinuousFeedback, Feedback, chunks
from skcrm._data.checks import check_sample_weight
from skcrm._data.continuous_feedback import check_amounts
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.common.inputs import check_contexts, check_rows, unpack_log
from skcrm._estimators.common.log_mixin import LOG_METADATA, LogMixin
from skcrm._estimators.common.splits import make_splits
from skcrm._learners.continuous.action_rule import choose_actions, modelled_losses
from skcrm._learners.continuous.search import search
from skcrm._learners.continuous.support import bounded_space, describe_trouble
from skcrm._optim.problem import Problem
from skcrm._spaces import Continuous, Distribution
from skcrm._spaces.serving import sample_actions

_FROM_A_LOG = ("cv_results_", "best_index_", "weights_", "_rule")


@with_shared_docs()
class CRMRegressor(LogMixin, RegressorMixin, BaseEstimator):
    """Learn a continuous action, such as a price or a dose, from a log.

    The policy is a normal density, truncated to `bounds`, whose location depends on the
    context. It fits a loss model that is curved in the action, a flexible one and, if
    the loss is mostly one value, hurdle models. The best actions of their blend compete
    on held-out rows with each model's own, with Norm-POEM started from them, and with
    the best constant action.

    Parameters
    ----------
    bounds : pair of float, default=None
        The lowest and the highest action allowed; by default those of the log. Draws
        may fall anywhere between them, but `predict` keeps to the actions that the
        logger explored in contexts like the given one.
    cv : int, cross-validation splitter or iterable of splits, default=4
        A number of folds keeps identical contexts together, or the rows of a group if
        `fit` gets `groups`.
    n_jobs : int, default=None
        How many fits run at once, through joblib, on threads unless configured
        otherwise. The result does not depend on it.
    random_state : int, RandomState instance or None, default=None
        Seeds the folds and the boosted trees.
    verbose : int, default=0
        If positive, show progress on standard error.

    Attributes
    ----------
    scale_ : float
        The normal's standard deviation, in the action's units. It follows from the
        logger's spread and the number of rows, and is not fitted to the losses.
    bounds_ : tuple of float
        The bounds in force.
    weights_ : dict
        Each loss model's share of the blend.
    cv_results_ : dict of lists and arrays
        Loads into a DataFrame, with a row for each `policy` tried. `risk` is its doubly
        robust risk on held-out rows, and `std_error` that of its difference from the
        blend's. The lowest `criterion`, `risk` plus twice `std_error`, has `rank` 1.
        Judge the winner on other rows with :func:`skcrm.evaluation.compare`.
    best_index_ : int
        The winner's row in `cv_results_`.
    action_space_ : "continuous"
        The kind of action.
    {features}

    Examples
    --------
    >>> import numpy as np
    >>> from skcrm import ContinuousFeedback, CRMRegressor
    >>> rng = np.random.RandomState(0)
    >>> X, doses = rng.uniform(size=(500, 1)), rng.uniform(0, 10, size=500)
    >>> feedback = ContinuousFeedback(doses, (doses - 8 * X[:, 0] - 1) ** 2, 0.1)
    >>> CRMRegressor(random_state=0).fit(X, feedback).predict([[0.25], [0.75]]).round()
    array([3., 7.])
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    __metadata_request__fit: ClassVar = LOG_METADATA | {"groups": True}

    def __init__(
        self,
        *,
        bounds: tuple[float, float] | None = None,
        cv: Any = 4,
        n_jobs: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        self.bounds = bounds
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
        """Learn the policy from a log.

        Without losses and densities, it warns and fits `y` by linear regression.

        Parameters
        ----------
        X : array-like, sparse matrix or BanditLog
            The contexts, of shape (n_rows, n_features), or a whole log.
        y : ContinuousFeedback or array-like of shape (n_rows,)
            All the feedback, or the logged actions.
        losses : array-like of shape (n_rows,), default=None
            The losses that followed; lower is better.
        propensities : array-like of shape (n_rows,) or float, default=None
            The logger's density at each action.
        {counts}
        {groups}

        Returns
        -------
        self
            The fitted learner.
        """
        jobs = Jobs(self.n_jobs, self.verbose)
        X, y = unpack_log(X, y, losses, propensities, actions, ContinuousFeedback)
        if isinstance(y, Feedback):
            Continuous.check_feedback(y)
            space, trouble = self._fit_log(_table(X), y, sample_weight, groups, jobs)
        else:
            space, trouble = self._fit_targets(_table(X), y, sample_weight), None
        self.bounds_, self.scale_ = (space.low, space.high), space.scale
        self.action_space_ = space.name
        self._note_feedback(y, ContinuousFeedback)
        self._warn(trouble)
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's most likely action.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The contexts.

        Returns
        -------
        ndarray of shape (n_rows,)
            The mode of the policy's density.
        """
        return self.__skcrm_distribution__(X).mode()

    def predict_loss(self, X: Any, actions: Any) -> Array:
        """Return the blended models' loss for every row at each of some actions.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The contexts.
        actions : array-like of shape (n_actions,)
            The actions to ask about, the same for all rows.

        Returns
        -------
        ndarray of shape (n_rows, n_actions)
            NaN where the logger did not explore that action in such a context.
        """
        X = self._check_contexts(X)
        if not self._saw_feedback:
            raise ValueError("This model was fitted to targets, and knows no losses.")
        actions = check_amounts(np.atleast_1d(actions))
        return modelled_losses(self._rule, self.weights_, X, actions)

    def sample(
        self,
        X: Any,
        *,
        epsilon: float = 0.0,
        greedy: bool = False,
        available: Any = None,
        random_state: Seed | np.random.Generator = None,
    ) -> tuple[Array, Array]:
        """Draw an action for each row, with the density to log beside it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The contexts.
        epsilon : float, default=0.0
            The chance of a uniform draw between the bounds.
        greedy, available : default=False and None
            Refused, because a single action has no density. Set `bounds` to limit the
            actions.
        random_state : int, RandomState, Generator or None, default=None
            Seeds the draws. When serving, leave it None.

        Returns
        -------
        actions : ndarray of shape (n_rows,)
            The actions drawn.
        densities : ndarray of shape (n_rows,)
            Their densities, exploration included.
        """
        return sample_actions(
            self,
            X,
            epsilon=epsilon,
            greedy=greedy,
            available=available,
            random_state=random_state,
        )

    def _fit_log(
        self, X: Any, y: Feedback, sample_weight: Any, groups: Any, jobs: Jobs
    ) -> tuple[Continuous, str | None]:
        rng = check_random_state(self.random_state)
        with block_threads():
            problem = Problem(*check_rows(self, X, y, sample_weight), keep_empty=True)
        log = problem.whole
        logged = Continuous.of_log(log.codes, np.exp(log.log_propensities))
        log.space = bounded_space(logged, self.bounds)
        splits, groups = make_splits(self.cv, log, y, sample_weight, groups, rng)
        run = partial(jobs.map, description="Fitting loss models")
        found = search(log, splits, groups, rng.randint(MAX_SEED), run)
        self._rule, self.weights_ = found.rule, found.blend
        self.best_index_ = int(found.criteria.argmin())
        risk, modelled, error, mean_weight, effective = np.transpose(found.standings)
        self.cv_results_ = {
            "policy": found.names,
            "modelled_risk": modelled,
            "risk": risk,
            "std_error": error,
            "criterion": found.criteria,
            "rank": rankdata(found.criteria, method="min"),
            "mean_weight": mean_weight,
            "effective_sample_size": effective,
        }
        return log.space, describe_trouble(problem, found)

    def _fit_targets(self, X: Any, y: Any, sample_weight: Any) -> Continuous:
        X = check_contexts(self, X, reset=True)
        X, y = check_X_y(X, y, accept_sparse=True, y_numeric=True, estimator=self)
        weights = check_sample_weight(sample_weight, len(y))
        for name in _FROM_A_LOG:
            self.__dict__.pop(name, None)
        self._regression = LinearRegression(tol=1e-12).fit(X, y, weights)
        space = Continuous.of(X, check_amounts(y)[weights > 0])
        errors = y - self._regression.predict(X)
        space.scale = max(space.scale, np.average(errors**2, weights=weights) ** 0.5)
        return bounded_space(space, self.bounds)

    def _check_contexts(self, X: Any) -> Matrix:
        check_is_fitted(self, "scale_")
        return check_contexts(self, _table(X), reset=False)

    def __skcrm_distribution__(self, X: Any) -> Distribution:
        X = self._check_contexts(X)
        if self._saw_feedback:
            locations = choose_actions(self._rule, X)
        else:
            locations = self._regression.predict(X).astype(np.float64)
        return Continuous(*self.bounds_, self.scale_).distribution(locations[:, None])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _table(X: Any) -> Any:
    chunks.refuse_lazy(X, "X")
    Continuous.check_contexts(X)
    return X
