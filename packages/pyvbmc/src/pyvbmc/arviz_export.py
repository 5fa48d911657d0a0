"""Draws as ArviZ takes them: an ``xarray.DataTree`` from release 1 on, and before that ``InferenceData``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from gpcore.checks import whole_number
from gpcore.types import Array
from pyvbmc.arguments import as_names
from pyvbmc.extras import require

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

type Shapes = Mapping[str, int | Sequence[int]]
type Dims = Mapping[str, str | Sequence[str]]
type Coords = Mapping[str, Sequence[object]]


def to_data_tree(
    draws: Array,
    var_names: Sequence[str] | None = None,
    variables: Shapes | None = None,
    dims: Dims | None = None,
    coords: Coords | None = None,
    space: str = "original",
    log_likelihood: Array | None = None,
    n_chains: int = 1,
) -> DataTree:
    """Return ``draws`` (n, D), chain after chain, in scalars called ``var_names`` or arrays of given shapes.

    ``log_likelihood`` (n, rows) holds the terms at each draw. They become ``terms``, with the axis ``row``.
    """
    arviz = require("arviz")
    shapes = _shapes(draws.shape[1], var_names, variables)
    axes = {name: [own] if isinstance(own, str) else list(own) for name, own in (dims or {}).items()}
    _check_labels(shapes, axes)

    def group(arrays: Mapping[str, Array], axes: Mapping[str, list[str]]) -> Dataset:
        chains = {name: np.stack(np.split(array, n_chains)) for name, array in arrays.items()}
        own_axes = {"sample_dims": ["chain", "draw"]} if has_trees else {}  # ArviZ 1 lets users change these.
        return arviz.dict_to_dataset(chains, dims=axes, coords=dict(coords or {}), **own_axes)

    has_trees = not arviz.__version__.startswith("0.")
    groups = {"posterior": group(split_columns(draws, shapes), axes)}
    groups["posterior"].attrs.update(inference_library="pyvbmc", parameter_space=space)
    if log_likelihood is not None:
        groups["log_likelihood"] = group({"terms": log_likelihood}, {"terms": ["row"]})
    return require("xarray").DataTree.from_dict(groups) if has_trees else arviz.InferenceData(**groups)


def split_columns(points: Array, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    """Cut the last axis of ``points`` into consecutive arrays of the given shapes, in C order."""
    blocks = np.split(points, np.cumsum([prod(shape) for shape in shapes.values()])[:-1], axis=-1)
    return {
        name: block.reshape((*points.shape[:-1], *shape))
        for (name, shape), block in zip(shapes.items(), blocks, strict=True)
    }


def _shapes(D: int, var_names: Sequence[str] | None, variables: Shapes | None) -> dict[str, tuple[int, ...]]:
    if variables is None:
        names = [f"x_{i}" for i in range(D)] if var_names is None else as_names(var_names, D, "var_names")
        return dict.fromkeys(names, ())
    if var_names is not None:
        raise ValueError("Both var_names and variables were given. Pass only one of them.")
    shapes = {
        name: tuple(whole_number(f"The shape of {name!r}", size) for size in np.ravel(variables[name]))
        for name in as_names(variables, len(variables), "The keys of variables")
    }
    if sum(map(prod, shapes.values())) != D:
        raise ValueError(f"The sizes in variables must add up to D={D}, got the shapes {shapes}.")
    return shapes


def _check_labels(shapes: Mapping[str, tuple[int, ...]], dims: Mapping[str, list[str]]) -> None:
    for name, axes in dims.items():
        if name not in shapes or len(axes) != len(shapes[name]):
            raise ValueError(f"dims[{name!r}] must name each axis of a variable in {shapes}, got {axes}.")
    axis_names = {"chain", "draw"}.union(*dims.values())
    for name in shapes:
        if name in axis_names or "/" in name:
            raise ValueError(
                f"ArviZ cannot hold a variable called {name!r}: the name must have no slash and differ "
                f"from the axes {sorted(axis_names)}. Pass other names as var_names."
            )
