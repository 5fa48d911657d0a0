"""From each model's results, or from a plain table of scores, to a comparison."""

import itertools
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import pandas as pd

from gpcore.study import tables
from gpcore.study.comparison import CRITERIA, Comparison
from gpcore.study.diagnostics import diagnostics, grouped_notes
from gpcore.study.groups import by_columns, listing, of_group, plain_label
from gpcore.study.held_out import HeldOut
from gpcore.study.results import Result, Results, as_groups
from gpcore.types import Array

Grouped = dict[Any, Mapping[Any, Any]]
"""For each model's name, its result for each group's label."""


def compare_models(
    models: object, criterion: str | None, by: object, check_data: bool, kind: type[Result]
) -> Comparison:
    """Compare results of a solver's own ``kind``, held-out scores, or the columns of a table."""
    if criterion is not None and (criterion := str(criterion).lower()) not in CRITERIA:
        raise ValueError(f"criterion must be one of {listing(list(CRITERIA))}, got {criterion!r}.")
    if is_score_table(models):
        return _compare_table(models, criterion, by_columns(by))
    if isinstance(models, Results) or not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError(
            "models must be a dict of two or more results by name, such as {'full': a, 'simple': b}, "
            f"or a table of scores, got a {type(models).__name__}."
        )
    grouped = {name: as_groups(results) for name, results in models.items()}
    criterion = _criterion_for(grouped, criterion, kind)
    require_comparable(grouped, check_data)
    notes = _notes(grouped, criterion, check_data)
    first = next(iter(grouped.values()))
    table = np.array([[score(results[label], criterion) for results in grouped.values()] for label in first])
    scores, sds = table[..., 0], table[..., 1]

    if pooled := {name: model for name, model in models.items() if _is_population(model)}:
        # Pooled subjects are not independent, so only the whole study has an evidence.
        scores, sds = scores.sum(axis=0, keepdims=True), np.linalg.norm(sds, axis=0, keepdims=True)
        for name, population in pooled.items():
            k = list(models).index(name)
            scores[0, k], sds[0, k] = population.log_evidence, population.log_evidence_sd
            notes += [f"Model {name!r}: {line}" for line in population.warnings]
        return _ranked(criterion, list(models), (), [None], scores, sds, notes)

    columns = next(iter(first.values())).by or (("group",) if len(first) > 1 else ())
    return _ranked(criterion, list(models), columns, list(first), scores, sds, notes, _paired_terms(grouped))


def score(result: Any, criterion: str) -> tuple[float, float]:
    """Return a result's value of a criterion, and its Monte Carlo error."""
    if criterion in ("aic", "bic"):
        return getattr(result, criterion), 2 * result.log_likelihood_sd
    return getattr(result, criterion), getattr(result, f"{criterion}_sd")


def _is_population(model: object) -> bool:
    return isinstance(model, Mapping) and hasattr(model, "log_evidence")


def _ranked(
    criterion: str,
    names: list[Any],
    by: tuple[Any, ...],
    labels: list[Any],
    scores: Array,
    sds: Array,
    notes: Sequence[str],
    terms: Array | None = None,
) -> Comparison:
    """Return the comparison of ``scores``, (groups, models). ``terms`` splits them further, as by rows."""
    totals = CRITERIA[criterion][1] * scores.sum(axis=0)
    if unscored := [name for name, total in zip(names, totals, strict=True) if np.isnan(total)]:
        raise ValueError(
            f"There is no {CRITERIA[criterion][0]} for {listing(unscored)}. Pooled subjects have none of "
            "their own, so compare whole populations."
        )
    if np.isneginf(totals).all():
        raise ValueError("Under every model some of the data are impossible, so none is best. Allow lapses.")
    order = np.argsort(-totals, kind="stable")
    # Rows of one group go together, which only the scatter over groups shows. But few groups can agree
    # by chance, which only the scatter over rows shows. So the larger of the two errors counts.
    splits = [parts[:, order] for parts in (scores, terms) if parts is not None and len(parts) > 1]
    with np.errstate(invalid="ignore"):  # An infinite difference has no error.
        errors = [math.sqrt(len(parts)) * (parts - parts[:, :1]).std(axis=0, ddof=1) for parts in splits]
    standard_errors = np.max(errors, axis=0) if errors else None
    names = [names[k] for k in order]
    return Comparison(
        criterion, names, by, labels, scores[:, order], sds[:, order], (*notes,), standard_errors
    )


def _paired_terms(grouped: Grouped) -> Array | None:
    """Return held-out scores for each row or fold, (parts, models), if all models have the same parts."""
    blocks = []
    for label in next(iter(grouped.values())):
        results = [each[label] for each in grouped.values()]
        block = HeldOut.paired(results) if isinstance(results[0], HeldOut) else None
        if block is None:
            return None
        blocks.append(block)
    return np.vstack(blocks)


def _criterion_for(grouped: Grouped, criterion: str | None, kind: type[Result]) -> str:
    """Return the criterion, once sure that every result has it."""
    offered = {}
    for name, results in grouped.items():
        each = list(results.values()) if isinstance(results, Mapping) else []
        if not each or not all(isinstance(result, kind | HeldOut) for result in each):
            raise TypeError(
                f"The model {name!r} must be a {kind.__name__} or a held-out score, or one for each group, "
                f"got a {type(each[0] if each else results).__name__}. "
                "pybads.compare takes fits, and pyvbmc.compare posteriors."
            )
        offered[name] = _criteria_of(each[0])
    criterion = criterion or next(iter(offered.values()))[0]
    for name, criteria in offered.items():
        if criterion not in criteria:
            raise ValueError(
                f"The criterion is {criterion!r}, but the model {name!r} has only {listing(criteria)}. "
                "Compare results of one kind, by a criterion that they have."
            )
    return criterion


def _criteria_of(result: Result) -> list[str]:
    if isinstance(result, HeldOut):
        return [result.criterion]
    return [name for name in ("aic", "bic", "log_evidence") if hasattr(result, name)]


def require_comparable(grouped: Grouped, check_data: bool) -> None:
    """Raise unless all models have a result for the same groups, and score the same responses."""
    first_name, first = next(iter(grouped.items()))
    for name, results in grouped.items():
        labels = {**first, **results}
        if unshared := [label for label in labels if label not in first or label not in results]:
            raise ValueError(
                f"The models {first_name!r} and {name!r} cover different groups: only one has "
                f"{listing(unshared)}. Run both on the same groups, or pass dicts of those that they share."
            )
        for label, result in results.items():
            if result.error:
                raise ValueError(f"The model {name!r} has no result{of_group(label)}. {result.error}")
    for (name, results), (other, others) in itertools.combinations(grouped.items(), 2) if check_data else ():
        for label in first:
            if difference := _difference_in_data(results[label], others[label]):
                raise ValueError(
                    f"The models {name!r} and {other!r} {difference}{of_group(label)}, so their scores "
                    "cannot be compared. If they predict the very same responses, pass check_data=False."
                )


def _difference_in_data(one: Result, other: Result) -> str | None:
    if one.scored and other.scored and one.scored != other.scored:
        return f"score different responses, bins or tolerances ({one.scored} and {other.scored})"
    return None if one.fingerprint.matches(other.fingerprint) else "were given different data"


def _notes(grouped: Grouped, criterion: str, check_data: bool) -> list[str]:
    """Return the reasons to doubt the comparison. Raise if the models count different numbers of rows."""
    notes = [
        f"Model {name!r}: {line}" for name, each in grouped.items() for line in diagnostics(each.values())
    ]
    firsts = {name: next(iter(results.values())) for name, results in grouped.items()}
    declared = {name: result.scored for name, result in firsts.items() if result.scored}
    if check_data and 0 < len(declared) < len(firsts):
        name, scored = next(iter(declared.items()))
        silent = listing([other for other in firsts if other not in declared])
        notes.append(f"Model {name!r} scores {scored}. Make sure that the same holds for {silent}.")
    if criterion in ("aic", "bic"):
        notes += [
            f"Model {name!r} was fitted by MAP, but {criterion.upper()} assumes maximum likelihood."
            for name, result in firsts.items()
            if result.use_priors
        ]
    mismatches = {
        label: _mismatches({name: results[label] for name, results in grouped.items()}, criterion)
        for label in next(iter(grouped.values()))
    }
    return notes + grouped_notes(mismatches.items())


def _mismatches(results: Mapping[Any, Any], criterion: str) -> list[str]:
    """Return what makes one group's scores unequal, though its data are the same. Raise if BIC is unknown."""
    first, notes = next(iter(results.values())), []
    counts = {name: getattr(result, "n_obs", None) for name, result in results.items()}
    differ = len(set(counts.values()) - {None}) > 1
    if criterion == "bic" and (differ or None in counts.values()):
        raise ValueError(
            f"BIC needs the same, known number of observations in every model, but{of_group(first.label)} "
            f"they are {counts}. Pass n_obs to fit."
        )
    if differ:
        notes.append("The models score different numbers of rows, which shifts their totals by itself.")
    if criterion == "log_likelihood" and len({one.fold_of_row.tobytes() for one in results.values()}) > 1:
        notes.append("The models had different folds, which may favour one. Use the same folds.")
    return notes


def is_score_table(models: object) -> bool:
    """Return whether ``models`` is a table of numbers, as opposed to results by name."""
    if isinstance(models, Mapping):
        return bool(models) and all(map(_holds_scores, models.values()))
    return tables.is_table(models)


def _holds_scores(entry: object) -> bool:
    """Return whether an entry of a dict is a column, one number, or numbers by the groups' labels."""
    parts = entry.values() if isinstance(entry, Mapping) else [entry]
    return tables.is_column(entry) or all(isinstance(part, numbers.Real) for part in parts)


def _score_frame(table: Any) -> pd.DataFrame:
    """Return a table of scores. Columns that have labels of their own are matched by those."""
    if not isinstance(table, Mapping):
        return tables.to_pandas(table)
    if all(isinstance(entry, pd.Series | Mapping) for entry in table.values()):
        return pd.DataFrame(dict(table))
    return tables.to_pandas({k: [v] if isinstance(v, numbers.Real) else v for k, v in table.items()})


def _compare_table(table: object, criterion: str | None, by: tuple[Any, ...]) -> Comparison:
    """Compare the columns of a table that has a row for each group."""
    if criterion is None:
        raise ValueError(
            f"Say what the table holds, and so whether higher is better: pass criterion= as one of "
            f"{listing(list(CRITERIA))}."
        )
    frame = _score_frame(table)
    by = by or _label_columns(frame)
    if absent := [name for name in by if name not in frame.columns and name not in frame.index.names]:
        raise ValueError(f"by={absent[0]!r} is not a column of the table, which has {listing(list(frame))}.")
    if present := [name for name in by if name in frame.columns]:
        frame = frame.set_index(present, append=len(present) < len(by))
    labels, names = [plain_label(label) for label in frame.index], list(map(plain_label, frame.columns))
    if frame.index.has_duplicates:
        raise ValueError(
            f"The table has more than one row for {listing(list(frame.index[frame.index.duplicated()]))}. "
            "It must have a row for each group and a column for each model."
        )
    if len(set(names)) < max(2, len(names)) or not labels or any(t.kind not in "iuf" for t in frame.dtypes):
        raise ValueError(
            "The table must have a row for each group, and a column of numbers for each of two or more "
            f"models. Its {len(labels)} rows have the columns {dict(frame.dtypes.astype(str))}."
        )
    scores = frame.to_numpy(dtype=float, na_value=np.nan)
    for row, column in np.argwhere(~np.isfinite(scores))[:1]:
        raise ValueError(f"The model {names[column]!r} has no finite score{of_group(labels[row])}.")
    columns = tuple(name or "group" for name in frame.index.names)
    return _ranked(criterion, names, columns, labels, scores, np.zeros_like(scores), [])


def _label_columns(frame: pd.DataFrame) -> tuple[Any, ...]:
    """Return the columns of text. Raise if a column of numbers may hold labels rather than scores."""
    kinds = {name: dtype.kind for name, dtype in frame.dtypes.items()}
    text = [name for name, kind in kinds.items() if kind not in "iuf"]
    whole = [name for name, kind in kinds.items() if kind in "iu"]
    if unsure := text[1:] or (whole if "f" in kinds.values() else []):
        raise ValueError(
            f"The column {unsure[0]!r} may hold labels or scores. If labels, name all such columns with by=; "
            "if scores, convert it to floats."
        )
    return tuple(text)
