"""Rules about the shape of the source, which doc/architecture.md explains."""

import re
from pathlib import Path

import pytest

import skcrm

PACKAGE = Path(skcrm.__file__).parent
#: The files that define a kind of action or of feedback may ask what they like.
DEFINITIONS = re.compile(
    r"_spaces/(__init__|base|discrete|multiclass|multilabel|ragged|continuous)\.py"
    r"|_spaces/ranking/"
    r"|_data/(\w*feedback|candidates|known_propensities)\.py"
    r"|_simulation/kinds\.py"
)
KINDS = (
    "Candidates|Ragged|Multilabel|Multiclass|Binary|DiscreteSpace|Slates|Continuous"
    "|RankingFeedback|ContinuousFeedback"
)
#: A line asks for the kind if it tests a class, a shape, or a mark of one kind.
QUESTION = re.compile(
    rf"isinstance\([\w.]+, \(?({KINDS})\b|\bis (not )?({KINDS})\b"
    r"|\b(actions|y)\.ndim|features_of\(\w+\) is|n_choices (>|==|!=)"
    r"|action_space_ [=!]=|(column_names|feedback_class) is"
    r"|\.(has_candidates|has_named_actions)\b|\.multilabel_\b(?!.* = )"
)


def test_at_most_ten_lines_ask_which_kind_of_action_they_have():
    questions = [
        f"{name}:{number}: {line.strip()}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if not DEFINITIONS.match(name := path.relative_to(PACKAGE).as_posix())
        for number, line in enumerate(path.read_text("utf-8").splitlines(), start=1)
        if QUESTION.search(line.partition("#")[0])
    ]
    assert len(questions) <= 10, "\n".join(questions)


@pytest.mark.parametrize(
    "line",
    [
        "if isinstance(X, Candidates):",
        "if feedback.actions.ndim == 2:",
        "if space.n_choices > 1:",
        "if self.multilabel_:",
    ],
)
def test_the_count_sees_a_question(line):
    assert QUESTION.search(line)
