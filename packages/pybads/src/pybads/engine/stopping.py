"""When a run stops, and when one of its descents ends. Nothing here changes any state."""

from pybads.engine.progress import Descent, End, State
from pybads.engine.state import Context, Stop

_IDLE_BASE, _IDLE_PER_AXIS = 6, 6  # A descent has stalled after this many evaluations without a gain.
_QUIET_IF_IMPRECISE = 3  # The steps without an expected gain that end a descent that need not be precise.
_LEAST_EXPLAINED = 3  # A descent has joined a basin that explains D evaluations in a row, and this many.


def stop_reason(state: State, context: Context, n_spare: int) -> Stop | None:
    """Return why the run stops now, if it does. ``n_spare`` evaluations are left for the search."""
    if state.phase == "done":
        if context.domain.allows is not None and (context.data.U[0] == context.data.U).all():
            return "infeasible"
        return "tol_mesh" if state.mesh_ran_out and not state.noise_test.noisy else "tol_fun"
    if n_spare <= 0:
        return "max_fun_evals"
    if len(context.history) > context.settings.max_iter:
        return "max_iter"
    return None


def descent_end(descent: Descent, context: Context) -> End | None:
    """Return why a descent ends now, if it does.

    It ends on evidence or, where no model fits, as at a kink, after long enough without a gain. A user who
    sets ``tol_stall_iters`` gets that test in place of both.
    """
    settings = context.settings
    has_stalled = descent.n_idle > _IDLE_BASE + _IDLE_PER_AXIS * context.D
    if descent.mesh_size < settings.tol_mesh:
        return "tol_mesh"
    if max(descent.n_explained, default=0) >= max(context.D, _LEAST_EXPLAINED):
        return "joined"
    if not descent.is_precise:
        is_spent = max(descent.n_quiet, descent.n_blind) >= _QUIET_IF_IMPRECISE
        return "stalled" if has_stalled or is_spent else None
    if settings.tol_stall_iters is not None:
        if len(descent.values) <= settings.tol_stall_iters:
            return None
        gain = descent.values[-1 - int(settings.tol_stall_iters)] - descent.value
        return "tol_stall_iters" if gain < descent.tolerance else None
    if descent.is_confirmed and descent.n_quiet:
        return "confirmed"
    return "stalled" if has_stalled and settings.search_n_try else None
