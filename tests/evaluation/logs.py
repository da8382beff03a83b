"""Small logs whose truth is known."""

from typing import Any, NamedTuple

import numpy as np

from skcrm import Candidates, Feedback

METHODS = [
    "ips",
    "snips",
    "dm",
    "dr",
    "sndr",
    "switch_dr",
    "shrunk_dr",
    "log_smoothing",
]
MODEL_METHODS = METHODS[2:7]
INTERVALS = ["auto", "normal", "bootstrap", "bernstein", "cressie_read", "beta"]
SPACES = ["multiclass", "multilabel", "candidates"]


class Log(NamedTuple):
    policy: np.ndarray
    X: Any
    feedback: Feedback
    #: The policy's true risk on these contexts, and the true losses.
    risk: float
    loss_table: np.ndarray


def from_weights(weights, losses, row_weight=None):
    """Return the first three arguments of `estimate_risk`."""
    weights = np.asarray(weights, dtype=float)
    p = np.full(len(weights), 1 / max(weights.max(), 1))
    return weights * p, None, Feedback(np.zeros(len(p), int), losses, p, row_weight)


def make_log(space="multiclass", n_rows=1500, seed=0):
    """Log uniformly among actions whose losses are linear in the features."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    noise = rng.normal(scale=0.3, size=n_rows)
    effects = X + np.array([0.0, 0.5, 1.0])
    if space == "multilabel":
        policy = 1 / (1 + np.exp(effects))
        actions = rng.integers(2, size=X.shape)
        losses = (actions * effects).sum(axis=1) + noise
        feedback = Feedback(actions, losses, np.full(n_rows, 1 / 8))
        table = np.stack([np.zeros_like(effects), effects], axis=2)
    else:
        available = np.ones(X.shape, dtype=bool)
        if space == "candidates":
            available[::3, 1] = False
            X = Candidates.from_context(X, available=available)
        policy = np.exp(-effects) * available
        policy /= policy.sum(axis=1, keepdims=True)
        actions = (rng.random(available.shape) * available).argmax(axis=1)
        losses = effects[np.arange(n_rows), actions] + noise
        feedback, table = Feedback(actions, losses, 1 / available.sum(axis=1)), effects
    return Log(policy, X, feedback, (policy * effects).sum(axis=1).mean(), table)


def figures(result):
    return result.risk, result.std_error, result.lower, result.upper
