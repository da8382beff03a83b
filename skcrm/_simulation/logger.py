"""The supervised-to-bandit conversion of the paper's experiments."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_array, check_random_state, get_tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skcrm._base.parameters import check_number, check_option
from skcrm._base.seeds import MAX_SEED, seeded_clone
from skcrm._base.typing import Array, Seed
from skcrm._data import BanditLog, Candidates
from skcrm._data.checks import check_actions, check_losses, check_same_length
from skcrm._data.indexing import count_rows, take_rows
from skcrm._simulation import logging_policy
from skcrm._simulation.kinds import LOSSES, kind_of
from skcrm._spaces.serving import sample_actions


class BanditLogger(TransformerMixin, BaseEstimator, auto_wrap_output_keys=None):  # type: ignore[call-arg]
    """Turn labelled data into a log of bandit feedback.

    A weak classifier is fitted on a few rows. It then draws an action for every row,
    several times over, and only the loss of that action is kept.

    In a pipeline, it stands right before a learner, which takes the log as its `X`.

    Parameters
    ----------
    estimator : classifier with `predict_proba`, default=None
        What the logging policy is fitted with. None is the paper's h0: logistic
        regression with ``C=0.1`` and a penalised bias, one for each label, or a
        multinomial one over classes. A classifier without multilabel support is
        fitted label by label, and a `FrozenEstimator` is used as it is. A class, or
        a label's value, that the classifier rules out or never saw gets the weight
        ``1 / (training rows + possible values)``, so that every action can be logged.
    train_size : float or int, default=0.05
        The share of the rows, or their number, that the policy is fitted on.
    replay_count : int, default=4
        How often each row is logged.
    temperature : float, default=1.0
        Divides the log-probabilities: below 1 is sharper, above 1 more random.
    epsilon : float, default=0.0
        The chance of a uniform draw, label by label for multilabel actions.
    loss : {"hamming", "zero_one", "f1"} or callable, default="hamming"
        The number of wrong labels, 1 if any is wrong, 1 − F1, or a function
        ``(Y_true, actions) -> losses``. For classes, all three names mean the error.
    label_noise : float, default=0.0
        The chance that a true label is flipped, or a true class replaced by another,
        before a loss is taken. It is drawn anew for each row of the log. The policy
        is fitted on the labels as given.
    random_state : int, RandomState instance or None, default=None
        Seeds the training rows, the draws, and an `estimator` that has no seed.

    Attributes
    ----------
    policy_ : classifier
        The exact distribution of the logged actions, with `temperature` and
        `epsilon` in it. It has `predict_proba`, `predict` and `classes_`.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if `X` had names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skcrm import BanditLogger
    >>> log = BanditLogger(random_state=0).fit_transform(*load_iris(return_X_y=True))
    >>> log.feedback
    <Feedback: 600 rows>
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"

    #: The class of `policy_`.
    Policy = logging_policy.Policy

    def __init__(
        self,
        *,
        estimator: Any = None,
        train_size: float = 0.05,
        replay_count: int = 4,
        temperature: float = 1.0,
        epsilon: float = 0.0,
        loss: str | Callable[[Array, Array], Any] = "hamming",
        label_noise: float = 0.0,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.train_size = train_size
        self.replay_count = replay_count
        self.temperature = temperature
        self.epsilon = epsilon
        self.loss = loss
        self.label_noise = label_noise
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the logging policy on a random part of the rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The contexts.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The true classes, or a 0/1 matrix of true labels.

        Returns
        -------
        self
            The fitted logger.
        """
        self._check_settings()
        X = self._check_contexts(X, reset=True)
        y = _check_labels(X, y)
        classes = kind_of(y).values
        if len(classes) < 2:
            raise ValueError(
                "y holds only one class, so there is nothing to choose between. "
                "Pass rows of at least two classes."
            )
        rng = check_random_state(self.random_state)
        rows = rng.permutation(len(y))[: self._count_training_rows(len(y))]
        self.policy_ = logging_policy.Policy(
            None if self.estimator is None else seeded_clone(self.estimator, rng),
            temperature=self.temperature,
            epsilon=self.epsilon,
        ).fit(take_rows(X, rows), y[rows], classes)
        return self

    def transform(self, X: Any, y: Any = None) -> Any:
        """Log the policy's actions on labelled rows. Without labels, return `X`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The contexts.
        y : array-like of shape (n_rows,) or (n_rows, n_labels), default=None
            The true classes or labels.

        Returns
        -------
        BanditLog or array-like
            A shuffled log of ``replay_count * n_rows`` rows, in which a frame is still
            a frame and a sparse matrix still sparse; or `X`, if `y` is None.
        """
        check_is_fitted(self)
        self._check_settings()
        X = self._check_contexts(X, reset=False)
        if y is None:
            return X
        kind = self.policy_._kind()
        y = _check_like_fit(_check_labels(X, y), kind.values, kind.row_shape)
        # A stream of its own, or the training rows would decide the draws.
        seed = check_random_state(self.random_state).randint(MAX_SEED)
        rng = np.random.RandomState(seed)
        rows = rng.permutation(len(y) * self.replay_count) % len(y)
        X, y = take_rows(X, rows), y[rows]
        actions, propensities = sample_actions(self.policy_, X, random_state=rng)
        if self.label_noise:
            hit = rng.random_sample(y.shape) < self.label_noise
            steps = hit * rng.randint(1, len(kind.values), size=y.shape)
            y = kind.values.take(np.searchsorted(kind.values, y) + steps, mode="wrap")
        loss = self.loss if callable(self.loss) else kind.losses[self.loss]
        losses = check_losses(loss(y, actions.copy()))
        check_same_length(actions=len(actions), losses=len(losses))
        return BanditLog(X, actions, losses, propensities)

    def fit_transform(self, X: Any, y: Any) -> BanditLog:
        """Fit the logging policy, and log its actions on the same rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, n_features)
            The contexts.
        y : array-like of shape (n_rows,) or (n_rows, n_labels)
            The true classes, or a 0/1 matrix of true labels.

        Returns
        -------
        BanditLog
            A shuffled log of ``replay_count * n_rows`` rows.
        """
        return self.fit(X, y).transform(X, y)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, so that a pipeline's `set_output` can pass.

        Parameters
        ----------
        transform : {"default", "pandas", "polars"}, default=None
            Ignored: the contexts stay in the container in which they came.

        Returns
        -------
        self
            This logger.
        """
        return self

    def _check_settings(self) -> None:
        if self.estimator is not None and not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                "estimator must be None or a classifier with predict_proba; got "
                f"{self.estimator!r}. CalibratedClassifierCV adds probabilities."
            )
        check_number("replay_count", self.replay_count, 1, integer=True)
        check_number("temperature", self.temperature, 0, brackets="()")
        check_number("epsilon", self.epsilon, 0, 1, brackets="[]")
        check_number("label_noise", self.label_noise, 0, 1, brackets="[]")
        if not callable(self.loss):
            check_option("loss", self.loss, LOSSES)

    def _count_training_rows(self, n_rows: int) -> int:
        size = self.train_size
        if isinstance(size, Integral):
            check_number("train_size", size, 1, n_rows, brackets="[]", integer=True)
            return int(size)
        check_number("train_size", size, 0, 1, brackets="(]")
        return max(1, round(size * n_rows))

    def _check_contexts(self, X: Any, reset: bool) -> Any:
        if isinstance(X, Candidates):
            raise ValueError(
                "BanditLogger needs one set of actions for all rows. To log "
                "Candidates, draw from a policy with sample_actions."
            )
        if self.estimator is None:
            checked = check_array(
                X, accept_sparse="csr", input_name="X", estimator=self
            )
            if not (hasattr(X, "columns") or sparse.issparse(X)):
                X = checked
        # A given estimator checks its own input, which may be text or have gaps.
        return validate_data(self, X, "no_validation", reset, skip_check_array=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        if self.estimator is not None:
            tags.input_tags = get_tags(self.estimator).input_tags
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _check_labels(X: Any, y: Any) -> Array:
    if y is None:
        raise ValueError(
            "BanditLogger requires y to be passed, but the target y is None. "
            "Pass the true classes or labels."
        )
    y = check_actions(y, name="y")
    check_same_length(X=count_rows(X), y=len(y))
    return y


def _check_like_fit(y: Array, values: Array, row_shape: tuple[int, ...]) -> Array:
    if y.shape[1:] != row_shape:
        raise ValueError(
            f"y must have shape {(len(y), *row_shape)}, with the columns that fit saw; "
            f"got {y.shape}."
        )
    if not np.isin(y, values).all():
        row = np.isin(y, values).argmin()
        raise ValueError(
            f"Row {row} of y has the class {y.tolist()[row]!r}, which fit never "
            "saw, so no action could be right. Fit on rows of every class."
        )
    return y.astype(values.dtype)
