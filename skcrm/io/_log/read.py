"""Reading a log of any format: for the first time, or as a saved model's log was."""

from pathlib import Path
from typing import Any

from skcrm._base.parameters import check_option
from skcrm.io._formats import tell_format
from skcrm.io._log.hashed import read_later_hashed, read_new_hashed
from skcrm.io._log.later import respell_actions, warn_of_own_log
from skcrm.io._log.log import Log
from skcrm.io._log.options import FORMATS, Options
from skcrm.io._log.recipe import recipe_of
from skcrm.io._log.tables import read_later_table, read_new_table
from skcrm.io._table.roles import as_names


def read_log(source: Any, *, like: Any = None, **options: Any) -> Log:
    """Read a log of any format and choose its features, as the command line does.

    Unlike `read_table`, it leaves out indices, ids, timestamps and empty columns.

    Parameters
    ----------
    source : str, path-like or data frame
        A table, or a VW or DSJSON file. The format is told from the content.
    like : Pipeline, default=None
        A model from ``skcrm learn``. The log is then read as the model's own was.
    **options
        The command line's flags, as keywords:

        - `action`, `propensity`, `loss`, `reward`, `features`, `categorical`,
          `decimal` and `encoding`, as in `read_table`;
        - `exclude`, further columns that are not features;
        - `time` and `group`, the columns of each row's time and group;
        - `n_bits`, `n_actions` and `on_error`, as in `read_vw`;
        - `format`, one of "table", "cb", "cb_adf" and "dsjson".

    Returns
    -------
    Log
        With `X` and `feedback`.

    Examples
    --------
    >>> import pandas as pd
    >>> from skcrm.io import read_log
    >>> table = pd.DataFrame({"id": [7], "age": [31], "a": ["sms"], "sale": 5, "p": 1})
    >>> read_log(table, action="a", reward="sale", propensity="p")
    Numbers: age
    Left out: id (id)
    """
    for name in options.keys() & {"action", "features", "exclude", "categorical"}:
        options[name] = as_names(options[name]) or None
    settings = Options(**options)
    check_option("format", settings.format, (None, *FORMATS))
    if like is not None:
        return _read_later(source, settings, like)
    is_table = settings.action or hasattr(source, "columns")
    kind = settings.format or ("table" if is_table else tell_format(Path(source)))
    settings.refuse_idle(source, kind)
    if kind == "table":
        return read_new_table(source, settings)
    return read_new_hashed(source, settings, kind)


def _read_later(source: Any, options: Options, model: Any) -> Log:
    recipe = recipe_of(model)
    options.refuse_idle(source, recipe["format"])
    if recipe["format"] == "table":
        log, as_learned = read_later_table(source, options, recipe)
    else:
        log = read_later_hashed(source, options, recipe)
        as_learned = log.feedback
    log.feedback = respell_actions(log.feedback, model)
    if as_learned is not None:
        warn_of_own_log(source, respell_actions(as_learned, model), recipe)
    return log
