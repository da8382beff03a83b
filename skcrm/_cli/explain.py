"""What a judged model does: its rule and its spending."""

from typing import Any

import numpy as np

from skcrm import BudgetClassifier, PolicyTreeClassifier
from skcrm._base.formatting import format_share
from skcrm._base.wrappers import unwrap
from skcrm._cli.verdict import Judged
from skcrm._estimators.tree import column_names
from skcrm._learners.budget.upgrades import Upgrades
from skcrm._learners.tree.text import rules
from skcrm._spaces.policy import TablePolicy
from skcrm.evaluation._decision.result import as_paragraphs
from skcrm.evaluation._decision.sentences import RELATIONS, Wording
from skcrm.evaluation._decision.text_table import Table


class Explanation:
    """The tree and the budget inside a model, where it has them."""

    def __init__(self, judged: Judged) -> None:
        learner = unwrap(judged.policy)[1]
        self._report = judged.report
        self.budget: Any = None
        if isinstance(learner, BudgetClassifier):
            self.budget = Spending(learner, judged)
            learner = unwrap(learner.estimator_)[1]
        self.tree: Any = learner if isinstance(learner, PolicyTreeClassifier) else None

    def rule(self) -> Table:
        """Return a row for each leaf, with what it gets within any budget."""
        found = list(rules(self.tree.tree_, column_names(self.tree)))
        classes = self.tree.classes_.tolist()
        table = np.eye(len(classes))[[leaf["action"] for _, leaf in found]]
        if self.budget:
            model = self.budget.model
            losses = np.array([leaf["losses"] for _, leaf in found])
            upgrades = Upgrades.of(losses, model.costs_)
            table = upgrades.probabilities(model.price_, model.tie_share_, len(classes))
        rows = [
            [
                condition or "always",
                _mixture(classes, chances),
                format_share(leaf["share"]),
            ]
            for (condition, leaf), chances in zip(found, table, strict=True)
        ]
        return Table(["Rule", "Action", "Share"], rows)

    @property
    def sql(self) -> str | None:
        """The rule as SQL, unless a budget has the last word."""
        return self.tree.export_sql() if self.tree and not self.budget else None

    def finding(self, words: Wording) -> list[str]:
        """Return two sentences. Under a budget, single actions may be out of reach."""
        versus_logger, versus_single = words.finding()
        if self.budget:
            return [versus_logger, self.budget.finding(words)]
        return [versus_logger, versus_single]

    def text(self) -> str:
        """Return what the terminal shows."""
        words = Wording(self._report)
        sentences = self.finding(words)
        if self.budget:
            sentences += [self.budget.outlook()]
        parts = as_paragraphs(words, sentences)
        if self.tree:
            parts.insert(1, self.rule().as_text())
        return "\n\n".join(parts)

    def fields(self) -> dict[str, Any]:
        """Return what ``--json`` shows."""
        fields: dict[str, Any] = {
            "comparison": self._report.versus_logger.to_dict(),
            "report": self._report.to_dict(),
        }
        if self.tree:
            fields["rule"] = {"rows": self.rule().rows, "sql": self.sql}
        if self.budget:
            fields["budget"] = self.budget.fields()
        return fields


class Spending:
    """A budgeted policy's spending, and its lead over a lottery of the same cost.

    The logger and the single actions may spend much more, or less.
    """

    def __init__(self, model: BudgetClassifier, judged: Judged) -> None:
        self.model, self._report = model, judged.report
        feedback, shares = judged.feedback, judged.report.action_shares
        costs = model.costs or {}
        self.spent = float(sum(shares[action] * cost for action, cost in costs.items()))
        logged = [costs.get(action, 0) for action in feedback.actions.tolist()]
        self.logger_spent = float(np.average(logged, weights=feedback.row_weight))
        table = np.tile([*shares.values()], (len(feedback), 1))
        self.versus_random = judged.compare(TablePolicy(table, np.array([*shares])))

    def finding(self, words: Wording) -> str:
        """Return a sentence on the spending and on targeting."""
        limit, result = self.model.budget, self.versus_random
        budget = "" if limit is None else f" on a budget of {limit:g}"
        return (
            f"It spends {self.spent:.3g} per decision{budget}, where {words.logger} "
            f"spent {self.logger_spent:.3g}, and {RELATIONS[result.verdict]} handing "
            f"out the same actions at random ({words.value(result.baseline)})."
        )

    def outlook(self) -> str:
        """Say what more money would buy."""
        if not self.model.price_:
            return "By the model, spending more would buy no gain."
        if np.isinf(self.model.price_):
            return "The budget pays for the cheapest action only."
        verb = "raise" if self._report.higher_is_better else "lower"
        return (
            f"By the model, one more unit of cost would {verb} the total of "
            f"{self._report.outcome} by about {self.model.price_:.2g}."
        )

    def fields(self) -> dict[str, Any]:
        """Return what ``--json`` shows."""
        return {
            "budget": self.model.budget,
            "spending": self.spent,
            "logger_spending": self.logger_spent,
            "price": None if np.isinf(self.model.price_) else self.model.price_,
            "versus_random": self.versus_random.to_dict(),
        }


def _mixture(classes: list[Any], chances: Any) -> str:
    taken = np.flatnonzero(chances)
    if len(taken) == 1:
        return str(classes[taken[0]])
    parts = (f"{format_share(chances[i])} {classes[i]}" for i in taken)
    return f"{' and '.join(parts)}, at random"
