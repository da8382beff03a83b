"""Categories that are written in more than one way."""

import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

from skcrm._base.wording import argument
from skcrm.io._faults import show
from skcrm.io._table.arrow import pa
from skcrm.io._table.cells import WHOLE

# A column with more values is free text or ids, where likeness means nothing.
_MOST_COMPARED = 1000
_WHOLE = re.compile(WHOLE)


class WholeNumbers:
    """Makes 2 and 2.0 one category, in the spelling that came first.

    The categories that a model `knows` come before all others, and stay apart.
    """

    def __init__(self, knows: Iterable[str] = ()) -> None:
        self.known = set(knows)
        self.spellings: dict[str, str] = {}
        self._note(self.known)

    def respell(self, cells: Any) -> Any:
        """Return a column of text with one spelling for each whole number."""
        coded = cells.dictionary_encode()
        texts = coded.dictionary.to_pylist()
        changes = self._note(set(texts) - self.known)
        merged = [changes.get(text, text) for text in texts]
        return pa.array(merged, cells.type).take(coded.indices)

    def _note(self, texts: Iterable[str]) -> dict[str, str]:
        numbers = filter(None, map(_WHOLE.fullmatch, sorted(texts)))
        return {n[0]: self.spellings.setdefault(n[1] or n[2], n[0]) for n in numbers}


def warn_of_lookalikes(source: str, name: str, cells: Any) -> None:
    """Point out categories that may be one, typed in two ways. They stay apart."""
    values = cells.drop_null().unique()
    spellings: dict[str, str] = {}
    for value in values.to_pylist() if len(values) <= _MOST_COMPARED else ():
        words = unicodedata.normalize("NFKC", value).casefold().rstrip(".").split()
        if (other := spellings.setdefault(" ".join(words), value)) != value:
            warnings.warn(
                f"{source}, column {show(name)} has both {show(other)} and "
                f"{show(value)}, which are kept apart. Spell them alike or, if they "
                f"do differ, name the column in {argument('categorical')}.",
                stacklevel=2,
            )
            return
