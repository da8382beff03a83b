"""A term over all rows, as a function of the coefficients."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from skcrm._base.typing import Array
from skcrm._optim.block import Block
from skcrm._optim.rows import Rows
from skcrm._optim.terms import Term


@dataclass
class Objective:
    """The chain rule from a term to `coef`, block by block."""

    term: Term
    rows: Rows
    #: The features' dtype, in which the products are taken.
    dtype: Any

    def __call__(self, coef: Array) -> tuple[float, Array]:
        """Return the value and its gradient."""
        term, coef = self.term, coef.astype(self.dtype, copy=False)
        if term.fixed_slopes is not None:
            sums, gradient = self.rows.reduce(partial(_one_pass, term, coef))
            return term.total(sums)[0], gradient
        sums = self.rows.reduce(partial(_forward, term, coef, self.rows.keeps_memos))
        value, slopes = term.total(sums)
        return value, self.rows.reduce(partial(_backward, term, coef, slopes))

    def sums(self, coef: Array) -> Any:
        """Return the term's sums over all rows."""
        coef = coef.astype(self.dtype, copy=False)
        return self.rows.reduce(partial(_forward, self.term, coef, False))


def sums_and_gradient(
    term: Term, coef: Array, slopes: Any, block: Block
) -> tuple[Any, Array]:
    """Return a block's sums, and its share of the gradient under these slopes."""
    sums, memo = term.forward(block, block.scores(coef))
    return sums, block.pull_back(term.backward(block, memo, slopes))


def _one_pass(term: Term, coef: Array, block: Block) -> tuple[Any, Array]:
    # A start weighs rows by their gain, which in a log of clicks is mostly 0.
    block = block.without_weightless()
    return sums_and_gradient(term, coef, term.fixed_slopes, block)


def _forward(term: Term, coef: Array, keep_memo: bool, block: Block) -> Any:
    # Freed only now, the last memo's memory is reused and not paged in afresh.
    block.memo = None
    sums, memo = term.forward(block, block.scores(coef))
    block.memo = memo if keep_memo else None
    return sums


def _backward(term: Term, coef: Array, slopes: Any, block: Block) -> Array:
    if block.memo is None:
        return sums_and_gradient(term, coef, slopes, block)[1]
    return block.pull_back(term.backward(block, block.memo, slopes))
