"""Reading a log of any format: for the first time, or as a saved model's log was."""

import warnings
from typing import Any

from skcrm._base.parameters import check_option
from skcrm.io._log.foreign import read_table_for
from skcrm.io._log.hashed import format_of, read_later_hashed, read_new_hashed
from skcrm.io._log.later import describe_own_log, respell_actions
from skcrm.io._log.log import Log
from skcrm.io._log.options import FORMATS, Options
from skcrm.io._log.recipe import has_recipe, recipe_of
from skcrm.io._log.tables import read_later_table, read_new_table
from skcrm.io._table.roles import as_names


def read_log(source: Any, *, like: Any = None, **options: Any) -> Log:
    """Read a log of any format and choose its features, as the command line does.

    Unlike `read_table`, it leaves out indices, ids, timestamps and empty columns.

    Parameters
    ----------
    source : path-like, list of path-like or data frame
        A table, or a VW or DSJSON file; or several, or a folder.
        The format is told from the content.
    like : fitted estimator, default=None
        The model that will be given `X`. For one from ``skcrm learn``, the options
        default to those of its own log. For another, its `feature_names_in_` are read.
    **options
        The command line's flags, as keywords:

        - `action`, `propensity`, `loss`, `reward`, `decision`, `continuous`,
          `features`, `categorical`, `decimal` and `encoding`, as in `read_table`.
          The propensity may also be text such as "1/3" or "mail=1/4,sms=3/4";
        - `position` and `marginal`, as in `read_table`, for slates;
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
    if has_recipe(like):
        return _read_later(source, settings, like)
    is_table = settings.action or settings.position or hasattr(source, "columns")
    kind = settings.format or ("table" if is_table else format_of(source))
    settings.refuse_idle(source, kind)
    if kind != "table":
        return read_new_hashed(source, settings, kind)
    if like is None:
        return read_new_table(source, settings)
    log = read_table_for(like, source, settings)
    log.feedback = respell_actions(log.feedback, getattr(like, "classes_", None))
    return log


def _read_later(source: Any, options: Options, model: Any) -> Log:
    recipe = recipe_of(model)
    options.refuse_settled(recipe)
    options.refuse_idle(source, recipe["format"])
    if recipe["format"] == "table":
        log, as_learned = read_later_table(source, options, recipe)
    else:
        log = read_later_hashed(source, options, recipe)
        as_learned = log.feedback
    classes = getattr(model, "classes_", None)
    log.feedback = respell_actions(log.feedback, classes)
    if note := describe_own_log(source, respell_actions(as_learned, classes), recipe):
        warnings.warn(note, stacklevel=3)
        log.notes.append(note)
    return log
