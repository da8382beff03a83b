"""A policy report in plain sentences and small tables."""

from typing import Any

from skcrm._base.formatting import format_share
from skcrm._risks.overlap import FEW_ROWS
from skcrm.evaluation._decision.outcome import Outcome, decimals_for
from skcrm.evaluation._decision.text_table import Table
from skcrm.evaluation._results.comparison import Comparison
from skcrm.evaluation._results.risk_estimate import RiskEstimate

#: So many actions are shown for their share, and as many for their outcome.
N_LEADING = 5
_LEAST_SHARE = 0.01
_HEADLINES = {"better": "than", "worse": "than", "inconclusive": "against"}
RELATIONS = {
    "better": "beats",
    "worse": "does worse than",
    "inconclusive": "is not shown to beat",
}


def is_well_judged(estimate: RiskEstimate) -> bool:
    """Tell whether enough rows took an action for its estimate to mean much."""
    return estimate.effective_sample_size >= FEW_ROWS


class Wording:
    """Words a `PolicyReport`. `logger` is what the reader calls the logger."""

    def __init__(self, report: Any, logger: str = "the logger") -> None:
        self.report, self.logger = report, logger
        self.outcome = Outcome(report.outcome, report.higher_is_better)
        own = report.versus_logger.policy
        self._decimals = decimals_for(own.upper - own.lower)
        self._level = f"{100 * own.confidence:g}% interval"

    def headline(self) -> tuple[str, str]:
        """Return the verdict, and the words that complete it."""
        verdict = self.report.versus_logger.verdict
        return f"Verdict: {verdict}", f" {_HEADLINES[verdict]} {self.logger}"

    def finding(self) -> list[str]:
        """Return a sentence on the logger, and one on personalising."""
        result = self.report.versus_logger
        first = (
            f"The policy {RELATIONS[result.verdict]} {self.logger}: mean "
            f"{self.outcome.name} is {self.value(result.policy)} against "
            f"{self.value(result.baseline)}."
        )
        return [first, self._on_personalising()]

    def leading_actions(self) -> list[Any]:
        """Return the actions that the policy takes most, and those that do best."""
        shares, risks = self.report.action_shares, self.report.action_risks
        taken = [action for action in shares if shares[action] >= _LEAST_SHARE]
        judged = [action for action in risks if is_well_judged(risks[action])]
        taken.sort(key=lambda action: -shares[action])
        judged.sort(key=lambda action: risks[action].risk)
        if len({*taken, *judged}) > 2 * N_LEADING:
            taken, judged = taken[:N_LEADING], judged[:N_LEADING]
        return list(dict.fromkeys(taken + judged))

    def tables(self) -> list[Table]:
        """Return all the tables that have rows."""
        found = self.shares(), self.outcomes(), self.differences(), self.segments()
        return [table for table in found if table.rows]

    def shares(self) -> Table:
        """Return who gets what."""
        shares = self.report.action_shares
        shown = [action for action in self.leading_actions() if action in shares]
        rows = [[str(action), format_share(shares[action])] for action in shown]
        if others := shares.keys() - set(shown):
            rest = sum(shares[action] for action in others)
            rows.append([count(len(others), "other action"), format_share(rest)])
        return Table(["Action", "Share of decisions"], rows)

    def estimates(self) -> dict[str, RiskEstimate]:
        """Return the policy, the logger and the leading single actions, by name."""
        result, risks = self.report.versus_logger, self.report.action_risks
        shown = [action for action in self.leading_actions() if action in risks]
        shown.sort(key=lambda action: risks[action].risk)
        singles = {f"{action} for all": risks[action] for action in shown}
        return {"the policy": result.policy, self.logger: result.baseline, **singles}

    def outcomes(self) -> Table:
        """Return what each way of deciding would give."""
        rows = [
            [name, *self._figures(each.risk, each.lower, each.upper)]
            for name, each in self.estimates().items()
        ]
        return Table(["With", f"Mean {self.outcome.name}", self._level], rows)

    def differences(self) -> Table:
        """Return the policy's lead over the logger and the best single action."""
        rows = [self._difference(self.logger, self.report.versus_logger)]
        if (best := self.report.versus_best_action) is not None:
            rows.append(self._difference("the best single action", best))
        return Table(["Against", "Difference", self._level, "Verdict"], rows)

    def segments(self) -> Table:
        """Return the policy's lead over the logger in each segment."""
        rows = [
            self._difference("(missing)" if value is None else str(value), result)
            for value, result in self.report.segments.items()
        ]
        name = f"By {self.report.segment_name or 'segment'}"
        return Table([name, "Difference", "Joint interval", "Verdict"], rows)

    def doubts(self) -> list[str]:
        """Return the caveats on the verdict."""
        return list(self.report.versus_logger.notes)

    def notes(self) -> list[str]:
        """Return the caveats, and all the other remarks."""
        return self.doubts() + self.remarks()

    def remarks(self) -> list[str]:
        """Return what was left out, and what it would take to reach a verdict."""
        remarks = list(self.report.notes)
        if n_rows := self.report.versus_logger.rows_needed:
            remarks.append(
                f"About {n_rows:,} rows to judge it on would settle the verdict, if "
                "the difference is as estimated."
            )
        return remarks

    def _on_personalising(self) -> str:
        report, result = self.report, self.report.versus_best_action
        if result is None:
            return "It is not compared with giving one action to everyone."
        rival = (
            f"giving {report.best_action} to everyone ({self.value(result.baseline)})"
        )
        if result.verdict == "better":
            return f"It beats even the best single action, {rival}: personalising pays."
        if result.verdict == "worse":
            return f"It does worse than {rival}."
        if report.action_shares.get(report.best_action, 0) > 1 - 1e-9:
            return f"It amounts to {rival}, so it is not shown to beat that."
        if result.policy.upper < result.baseline.lower:
            return (
                f"It is ahead of {rival}, but is not shown to beat every single action."
            )
        return f"It is not shown to beat {rival}, so personalising may not pay."

    def value(self, estimate: RiskEstimate) -> str:
        """Return an estimate as the mean outcome."""
        return self._figures(estimate.risk, estimate.lower, estimate.upper)[0]

    def _difference(self, name: str, result: Comparison) -> list[str]:
        figures = self._figures(result.difference, result.lower, result.upper, "+")
        return [name, *figures, result.verdict]

    def _figures(
        self, risk: float, lower: float, upper: float, sign: str = ""
    ) -> list[str]:
        value, low, high = (
            f"{number:{sign}z,.{self._decimals}f}"
            for number in self.outcome.interval(risk, lower, upper)
        )
        return [value, f"{low} to {high}"]


def count(number: int, noun: str) -> str:
    """Return "1 action" or "2 actions"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"
