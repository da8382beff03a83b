"""The doubly robust learner."""

from typing import Any

from skcrm._base.typing import Seed
from skcrm._estimators.common.docstrings import with_shared_docs
from skcrm._estimators.linear_models.base_poem import BasePOEM
from skcrm._learners.linear.poem import DrPoem


@with_shared_docs(tol="1e-3")
class DRPOEMClassifier(BasePOEM):
    """Learn a policy from a log by minimising its doubly robust risk.

    It fits a model δ̂ of the loss, starts from the policy that the model implies, and
    minimises ``mean(E_h[δ̂(x,·)])`` plus Norm-POEM's objective on the residuals
    ``δ − δ̂(x,a)``. Each row's δ̂ comes from the other two of three folds.

    Parameters
    ----------
    {risk}
    loss_model : regressor, classifier or None, default=None
        None is ridge regression with a linear effect of the context for each label or
        class, which picks its own penalty. A regressor sees the features beside the
        action's 0/1 indicators, or a candidate's features, so it must find their
        interactions itself. Multilabel actions are too many to ask it about: δ̂ is
        then its additive expansion, averaged around four actions drawn from the log.
        A classifier takes each value of the loss for a class, as with clicks. A
        pipeline that begins by picking columns by name gets the frame.
    {penalty}
    init : {"auto", "logger", "zeros", "constant"}, default="auto"
        The start: the loss model's scores times `tilt`; those added to a fitted copy
        of the logger; the uniform policy; or, for all rows, the one action whose mean
        modelled loss is lowest.
    tilt : float, default=3.0
        How strongly the start follows the loss model, as the standard deviation of
        the model's part of an action's score, for each label or choice.
        `partial_fit` has Norm-POEM's start, and does not use it.
    {sharpness}
    {solver}

    Attributes
    ----------
    {policy}
    {fit}

    See Also
    --------
    CRMClassifierCV : Tries this and other learners, and needs no settings.
    """

    # Pickles name the public path, so that they outlive a move of this file.
    __module__ = "skcrm"
    _algorithm_class = DrPoem

    def __init__(
        self,
        *,
        M: float | str = "auto",
        lam: float = 1.0,
        loss_model: Any = None,
        penalty: str | None = "l2",
        alpha: float | str = "auto",
        init: str = "auto",
        tilt: float = 3.0,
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
        self.loss_model = loss_model
        self.tilt = tilt
