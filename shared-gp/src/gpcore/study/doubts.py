"""The earlier name of ``diagnostics``, until its last users have moved."""

from gpcore.study.diagnostics import StudyWarning, fault_warnings, warn
from gpcore.study.diagnostics import diagnostics as doubts

__all__ = ["StudyWarning", "doubts", "fault_warnings", "sign_warning", "warn"]


def sign_warning(space, landmark) -> list[str]:  # type: ignore[no-untyped-def]
    """Return the warning for a best point that is positive and mostly on the bounds."""
    from gpcore.study.diagnostics import WRONG_SIGN

    extreme = space.near_bounds(landmark.X[0], 0.02).mean() > 0.5 if space.names else False
    return [WRONG_SIGN] if extreme and landmark.y[0] > 0 else []
