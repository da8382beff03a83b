"""The paper's two learners."""

from skcrm._base.typing import Seed
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.linear_models.base_poem import BasePOEM
from skcrm._learners.linear.poem import Poem
from skcrm._risks import IPS

_INIT = """init : {"auto", "logger", "zeros"}, default="auto"
        The start. "auto" imitates the logged actions, each weighted by how far its
        loss lies below the mean; "logger" imitates them all alike; "zeros" is the
        uniform policy. ``penalty=None, init="zeros"`` is the paper's method.
    start_power : float, default=0.0
        "auto" divides its weights by this power of the propensity, from 0 to 1. With 1
        the start does not lean toward the logger, but is the noisiest.
    start_penalty : float, default=1.0
        Multiplies the L2 penalty of that start. Lower it if the losses have little
        noise. With ``max_iter=0``, the start itself is the policy."""


@with_shared_docs(init=_INIT, tol="1e-3")
class NormPOEMClassifier(BasePOEM):
    """Learn a policy from a log by minimising its self-normalised risk.

    With weights ``w = min(h(a|x) / p, M)`` and ``R = Σδw / Σw``, it minimises
    ``R + lam · sqrt(Σ(δ − R)²w²) / Σw`` plus a penalty. ``lam=0`` is Norm-IPS.
    Shifting or rescaling the losses does not change the policy.

    Parameters
    ----------
    {risk}
    {penalty}
    {init}
    {sharpness}
    {solver}

    Attributes
    ----------
    {policy}
    {fit}

    See Also
    --------
    CRMClassifierCV : Tries this and other learners, and needs no settings.

    References
    ----------
    Swaminathan and Joachims (2015), "The Self-Normalized Estimator for Counterfactual
    Learning", equations 7 and 8.

    Examples
    --------
    >>> from skcrm import NormPOEMClassifier
    >>> X = [[0], [0], [1], [1]] * 10
    >>> actions, losses = ["mail", "sms"] * 20, [0, 1, 1, 0] * 10
    >>> NormPOEMClassifier().fit(X, actions, losses, [0.5] * 40).predict([[0], [1]])
    array(['mail', 'sms'], dtype='<U4')
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"


@with_shared_docs(init=_INIT, tol="1e-3")
class POEMClassifier(BasePOEM):
    """Learn a policy from a log by minimising its importance-weighted risk.

    With weights ``w = min(h(a|x) / p, M)``, it minimises
    ``mean(δw) + lam · sqrt(var(δw) / n)`` plus a penalty. ``lam=0`` is IPS. It can
    lower that by moving weight onto or off the logged rows, whatever their losses;
    `NormPOEMClassifier` cannot, and is usually better.

    Parameters
    ----------
    {risk}
    loss_shift : "max", float or None, default="max"
        What is subtracted from the losses: the largest one, a number, or nothing.
        With positive losses, POEM learns to avoid every logged action.
    {penalty}
    {init}
    {sharpness}
    {solver}

    Attributes
    ----------
    {policy}
    {fit}

    References
    ----------
    Swaminathan and Joachims (2015), "The Self-Normalized Estimator for Counterfactual
    Learning", equation 3.
    """

    __module__ = "skcrm"
    _algorithm_class = Poem
    _risk_class = IPS

    def __init__(
        self,
        *,
        M: float | str = "auto",
        lam: float = 1.0,
        loss_shift: float | str | None = "max",
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        init: str = "auto",
        start_power: float = 0.0,
        start_penalty: float = 1.0,
        sharpness: float = 1.0,
        cauchy_scale: float = 1.0,
        fit_intercept: bool = True,
        solver: str = "lbfgs",
        max_iter: int = 1000,
        tol: float = 1e-3,
        batch_size: int = 256,
        learning_rate: float = 0.5,
        warm_start: bool = False,
        random_state: Seed = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(
            M=M,
            lam=lam,
            penalty=penalty,
            alpha=alpha,
            init=init,
            start_power=start_power,
            start_penalty=start_penalty,
            sharpness=sharpness,
            cauchy_scale=cauchy_scale,
            fit_intercept=fit_intercept,
            solver=solver,
            max_iter=max_iter,
            tol=tol,
            batch_size=batch_size,
            learning_rate=learning_rate,
            warm_start=warm_start,
            random_state=random_state,
            verbose=verbose,
        )
        self.loss_shift = loss_shift
