"""Comparing fitted models by an information criterion or a held-out score."""

from collections.abc import Mapping, Sequence

from gpcore.study import Comparison
from gpcore.study.scores import compare_models
from gpcore.study.tables import Table
from pybads.study.results import Fit


def compare(
    models: Mapping[str, object] | Table,
    criterion: str | None = None,
    *,
    by: str | Sequence[str] | None = None,
    check_data: bool = True,
) -> Comparison:
    """Compare models of the same data.

    Parameters
    ----------
    models : dict or table
        What ``fit``, ``cross_validate`` or ``loo`` returned for each model, by name. All must cover the same
        groups. Or a table of scores, with a row for each group and a column for each model.
    criterion : {"aic", "bic", "log_likelihood", "elpd", "log_evidence"}, optional
        For fits, ``"aic"`` (the default) or ``"bic"``; across groups, minus half of it stands in for the log
        evidence. For a table, what it holds.
    by : str or list of str, optional
        The columns of a table that label its groups. The default is its column of text, or else its index.
    check_data : bool
        Refuse results whose data differ in more than the order of the rows or in extra columns, or which
        are known to score other responses, bins or tolerances.

    Returns
    -------
    Comparison
        The models' totals and differences, with random-effects selection if there are several groups.

    Examples
    --------
    >>> compare({"full": [20.5, 31.0], "simple": [24.0, 30.5]}, "aic").best
    'full'
    """
    return compare_models(models, criterion, by, check_data, Fit)
