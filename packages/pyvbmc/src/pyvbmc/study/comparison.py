"""Comparing models by their evidence or a held-out score."""

from collections.abc import Mapping, Sequence

from gpcore.study import Comparison
from gpcore.study.scores import compare_models, is_score_table
from gpcore.study.tables import Table
from pyvbmc.study.results import Posterior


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
        What ``infer``, ``pool``, ``loo`` or ``cross_validate`` returned for each model, by name. All must
        cover the same groups. Or a table of scores, with a row for each group and a column for each model.
    criterion : str, optional
        One of "log_evidence", "elpd", "log_likelihood", "aic" and "bic".
        What a table holds. The default is log evidences.
    by : str or list of str, optional
        The columns of a table that label its groups. The default is its column of text, or else its index.
    check_data : bool
        Refuse results whose data differ in more than the order of the rows or in extra columns, or which
        are known to score other responses, bins or tolerances.

    Returns
    -------
    Comparison
        The models' totals and differences, with random-effects selection if there are several groups. A
        population has one evidence for the whole study.

    Examples
    --------
    >>> compare({"full": [-20.5, -31.0], "simple": [-24.0, -30.5]}).best
    'full'
    """
    default = "log_evidence" if is_score_table(models) else None
    return compare_models(models, criterion or default, by, check_data, Posterior)
