"""The importance weights and modelled losses of one block of rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skcrm._base.typing import Array, Seed
from skcrm._data import Feedback
from skcrm._data.checks import check_sample_weight
from skcrm._nuisance.loss_model import cross_fit_losses
from skcrm._risks.rows import WeightedRows
from skcrm._spaces import Distribution
from skcrm._spaces.discrete import finite_losses
from skcrm._spaces.policy import Policy
from skcrm._spaces.reading import Reading

#: The columns of some rows of a log, by the names of the user's arguments.
Columns = dict[str, Any]
#: The key of the user's `logger` among the policies. It is not itself judged.
LOGGER = "logger's model"


@dataclass
class Weigher:
    """What all blocks of a log share. It travels to Dask's workers."""

    policies: dict[str, Policy | None]
    reading: Reading
    self_normalised: bool
    needs_model: bool
    regressor: Any
    #: The column names of a table of modelled losses.
    loss_names: list[Any] | None
    n_groups: int
    keep_certain: bool
    random_state: Seed

    def weigh(
        self,
        first_row: int,
        feedback: Feedback,
        columns: Columns,
        models: dict[Any, Any] | None = None,
    ) -> WeightedRows:
        repeats = columns["sample_weight"]
        if repeats is not None:
            repeats = check_sample_weight(repeats, len(feedback), first_row)
        columns = columns | {"sample_weight": repeats}
        shared = {
            "repeats": repeats,
            "groups": columns["groups"],
            "n_groups": self.n_groups,
            "is_certain": feedback.is_certain,
            "first_row": first_row,
        }
        models = {} if models is None else models
        rows, *others = (
            replace(
                self._weigh_one(name, first_row, feedback, columns, models), **shared
            )
            for name in self.policies
            if name != LOGGER
        )
        rows = replace(rows, baseline=others[0] if others else None)
        if self.keep_certain:
            rows = rows.as_logged_where_certain(feedback.row_losses)
        # Rows that count 0 times must not set the largest weight or the losses' range.
        return rows if repeats is None else rows.take(repeats > 0)

    def _weigh_one(
        self,
        name: str,
        first_row: int,
        feedback: Feedback,
        columns: Columns,
        models: dict[Any, Any],
    ) -> WeightedRows:
        distribution, logger = (
            self._distribution(key, first_row, feedback, columns)
            for key in (name, LOGGER)
        )
        if distribution is None:
            losses = feedback.row_losses
            return WeightedRows(np.ones(len(losses)), losses, feedback.row_weight)
        table, modelled = columns["loss_model"], None
        is_by_row = table is not None and table.ndim == 1
        if self.needs_model and not is_by_row:
            modelled = self._model(distribution.space, feedback, columns, models)
        reading = self.reading
        if self.self_normalised:
            reading = reading.self_normalised(columns["sample_weight"])
        found = reading.weigh(distribution, feedback, modelled, logger)
        _refuse_absurd(found.weights, first_row)
        rows = WeightedRows(row_weight=feedback.row_weight, **found._asdict())
        if is_by_row:
            losses = 1.0 * finite_losses(table)
            return replace(rows, expected=losses, residuals=rows.losses - losses)
        return rows

    def _distribution(
        self, name: str, first_row: int, feedback: Feedback, columns: Columns
    ) -> Distribution | None:
        if (policy := self.policies[name]) is None:
            return None
        policy = policy.on_block(columns[name], first_row)
        distribution = policy.distribution(columns["X"], feedback)
        _check_same_kind(distribution.space, feedback)
        return distribution.including(feedback.actions)

    def _model(
        self, space: Any, feedback: Feedback, columns: Columns, models: dict[Any, Any]
    ) -> Any:
        """Return modelled losses, which policies with the same columns share."""
        if space is None:
            raise ValueError(
                "This method needs the policy's probability of every action, and a "
                "vector holds only the logged one's. Pass the classifier, its "
                "predict_proba table or a FixedPolicy, or use method='snips'."
            )
        table, key = columns["loss_model"], tuple(space.column_names or ())
        if key in models:
            return models[key]
        if table is not None:
            if models and self.loss_names is None:
                raise ValueError(
                    "loss_model has no column names, but the policy's columns are "
                    f"{list(*models)} and the baseline's {list(key)}. Pass it as a "
                    "data frame with the actions as its column names."
                )
            models[key] = space.from_loss_table(table.astype(float), self.loss_names)
        elif columns["X"] is None:
            raise ValueError(
                "A loss model cannot be fitted with X=None. Pass the contexts, or a "
                "table of modelled losses as loss_model."
            )
        else:
            groups = columns["groups"]
            models[key] = cross_fit_losses(
                columns["X"],
                feedback,
                space,
                regressor=self.regressor,
                sample_weight=columns["sample_weight"],
                groups=None if self.n_groups == len(feedback) else groups,
                random_state=self.random_state,
            )
        return models[key]


def _check_same_kind(space: Any, feedback: Feedback) -> None:
    if space is not None and not isinstance(feedback, space.feedback_class):
        raise ValueError(
            f"This policy's actions need a {space.feedback_class.__name__}; got a "
            f"{type(feedback).__name__}. Build one from the log's columns."
        )


def _refuse_absurd(weights: Array, first_row: int) -> None:
    # Beyond this, sums of squared weights overflow.
    if weights.max() > 1e100:
        raise ValueError(
            f"Row {first_row + weights.argmax()} has an importance weight of "
            f"{weights.max():g}. No real log holds such a weight: check how the "
            "propensities were computed."
        )
