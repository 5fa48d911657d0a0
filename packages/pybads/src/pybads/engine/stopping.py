"""When a run stops, and when one of its descents ends. Nothing here changes any state."""

from pybads.engine.progress import Descent, End, State
from pybads.engine.state import Context, Stop

_ROOM = 1 / 30  # The share of the spread of the lowest values that may be left to gain.


def stop_reason(state: State, context: Context, n_spare: int) -> Stop | None:
    """Return why the run stops now, if it does. ``n_spare`` evaluations are left for the search."""
    if state.phase == "done":
        if context.domain.allows is not None and (context.data.U[0] == context.data.U).all():
            return "infeasible"
        return "tol_mesh" if state.leader_end == "tol_mesh" and not state.noise_test.noisy else "tol_fun"
    if n_spare <= 0:
        return "max_fun_evals"
    if len(context.history) > context.settings.max_iter:
        return "max_iter"
    return None


def search_end(descent: Descent, context: Context) -> End | None:
    """End on evidence, or, where the model cannot be trusted, after long enough without a gain."""
    if descent.tolerance > context.tol_fun:
        patience = 4.0 + 2 * context.D
        is_spent = descent.n_quiet >= 2 + context.D / 2 or descent.n_idle > patience
        has_stalled = is_spent and (_room(descent, context) < 3 or descent.n_idle > 5 * patience)
        return "stalled" if has_stalled else None
    if context.settings.tol_stall_iters is not None:
        return None
    if descent.confirmed and descent.gain < descent.tolerance:
        return "confirmed"
    patience = 6 + 2.5 * context.D
    if descent.n_idle > patience:
        room = max(descent.gain / descent.tolerance, _room(descent, context))
        patience *= 1 if room < 10 else 2 if room < 100 else 5
    return "stalled" if descent.n_idle > patience else None


def iteration_end(descent: Descent, context: Context) -> End | None:
    """Apply the limits that the user can set."""
    window = int(min(context.settings.tol_stall_iters or 3 * (4 + context.D // 2), len(descent.values)))
    if descent.mesh_size < context.settings.tol_mesh:
        return "tol_mesh"
    if len(descent.values) > window and descent.values[-1 - window] - descent.value < descent.tolerance:
        return "tol_stall_iters"
    return None


def _room(descent: Descent, context: Context) -> float:
    """Return how many tolerances may be left to gain, to judge by the spread of the lowest points."""
    lowest = context.distinct_values(descent.rows)[: context.D + 2]
    return float(lowest[-1] / 2 - lowest[0] / 2) * _ROOM / descent.tolerance
