"""Each phase of the engine alone, and the rules that stop and restart it, on quadratics."""

from dataclasses import replace

import numpy as np
import pytest

from gpcore.blackbox import Evaluations
from pybads.bads.options import engine_settings, with_defaults
from pybads.engine.basins import Basin, Ending, Patience, n_restarts_due, restart_point
from pybads.engine.confirmation import Confirmation
from pybads.engine.machine import PHASES
from pybads.engine.noise_test import NoiseTest
from pybads.engine.progress import State
from pybads.engine.state import Context
from pybads.engine.stopping import descent_end, stop_reason
from pybads.search import Domain

BOX = Domain(np.full(2, -3.0), np.full(2, 3.0))
CENTRE, CURVATURES = np.array([0.3, -0.2]), np.array([400.0, 25.0])
BASIN = Basin(CENTRE, 0.0, np.zeros(2), np.diag(CURVATURES), np.eye(2))


def quadratic(U):
    return (U - CENTRE) ** 2 @ CURVATURES / 2


class Bench:
    """Runs one phase at a time, and evaluates the points that it returns."""

    def __init__(self, fun=quadratic, earlier=None, **options):
        self.fun, self.state = fun, State.start(np.array([-0.8, 0.7]), NoiseTest(False), earlier)
        settings = engine_settings(with_defaults(options, 2), options)
        self.context = Context(Evaluations.none(2), BOX, settings, np.random.default_rng(0), [], 1e-3, 1)

    def step(self, fun=None):
        step = PHASES[self.state.phase](self.state, self.context)
        self.state.phase = step.phase
        if step.points is not None:
            new = Evaluations(step.points, (fun or self.fun)(step.points), np.full(len(step.points), np.nan))
            self.context = replace(self.context, data=Evaluations.joined([self.context.data, new]))
        return step

    def until(self, phase):
        while self.state.phase != phase:
            self.step()
        return self


def constant(value):
    return lambda U: np.full(len(U), value)


def test_design_has_the_start_and_one_point_in_each_stratum():
    start, *others = Bench().step().points
    assert start.tolist() == [-0.8, 0.7]
    strata = np.floor((np.array(others) + 1) / 2 * len(others))
    assert np.sort(strata.T).tolist() == [[0, 1, 2, 3]] * 2


def test_extend_design_goes_on_only_while_all_values_have_failed():
    bench = Bench(constant(np.nan))
    assert [bench.step().phase for _ in range(4)] == ["extend_design"] * 4
    bench.step(quadratic)
    assert bench.step().phase == "begin"


@pytest.mark.parametrize(("scale", "is_default"), [(1, True), (1e-6, False)])
def test_begin_shrinks_the_tolerance_for_values_in_small_units(scale, is_default):
    bench = Bench(lambda U: scale * quadratic(U)).until("search")
    assert (bench.state.tol_fun == 1e-3) == is_default
    assert bench.state.tol_fun <= 1e-3 * np.ptp(bench.context.data.y)


def test_search_stays_within_the_trust_region():
    bench = Bench().until("search")
    bench.state.descent.region.radius = 0.01
    around = bench.state.descent.fit(bench.context)
    assert 0 < around.lengths(bench.step().points - around.centre)[0] <= 0.01 + 1e-12


@pytest.mark.parametrize(("value", "grows"), [(-1.0, True), (1e4, False)])
def test_resize_region_follows_the_outcome_of_the_step(value, grows):
    bench = Bench().until("search")
    bench.state.descent.region.radius = 0.01
    bench.step(constant(value))
    bench.step()
    assert (bench.state.descent.region.radius > 0.01) == grows


def test_plan_poll_skips_the_poll_after_a_gain():
    bench = Bench().until("plan_poll")
    assert bench.step().phase == "search"
    assert bench.context.history[-1].method == "Successful search (GP)"


@pytest.mark.parametrize(("value", "n_points", "mesh_size"), [(-1.0, 1, 1.0), (1e4, 4, 0.5)])
def test_poll_steps_along_the_axes_until_a_gain(value, n_points, mesh_size):
    bench = Bench(search_n_try=0).until("poll")
    n_before, best = bench.context.n_rows, bench.context.data.U[bench.context.best_row()]
    bench.fun = constant(value)
    steps = bench.until("search").context.data.U[n_before:] - best
    np.testing.assert_allclose(np.sort(np.abs(steps)), [[0, 1]] * n_points, atol=1e-12)
    assert bench.state.descent.mesh_size == mesh_size


def test_plan_coarse_poll_reopens_a_descent_whose_end_it_betters():
    bench = Bench(lambda U: 0.02 * quadratic(U)).until("plan_coarse_poll")
    bench.step()
    assert np.abs(bench.step(constant(-9.0)).points - CENTRE).max() == pytest.approx(1, abs=0.05)
    assert (bench.step().phase, bench.state.descent.end) == ("search", None)


def test_confirm_steps_along_the_softest_direction_and_ends_the_descent():
    bench = Bench().until("confirm")
    step = bench.context.data.U[-1] - CENTRE
    assert abs(step[1]) > 5 * abs(step[0])
    assert 0.03 < bench.context.data.y[-1] < 0.12
    assert bench.until("end_descent").state.descent.end == "confirmed"


@pytest.mark.parametrize(
    ("rise", "holds"), [(0.04, True), (0.07, True), (0.2, False), (0.025, False), (np.nan, False)]
)
def test_a_confirmation_fails_where_the_ground_is_flatter_or_far_steeper_than_predicted(rise, holds):
    confirmation = Confirmation(np.zeros((1, 2)), 7.0, np.array([0.04]), np.ones(1))
    assert confirmation.holds(np.array([7 + rise]), 1e-3) == holds


@pytest.mark.parametrize(("scale", "next_phase"), [(1.0, "done"), (0.02, "restart")])
def test_end_descent_measures_the_basin_and_only_a_wide_one_is_restarted(scale, next_phase):
    bench = Bench(lambda U: scale * quadratic(U)).until("choose_restart")
    basin = bench.state.endings[0].basin
    np.testing.assert_allclose(basin.hessian.diagonal(), scale * CURVATURES, rtol=0.25)
    assert basin.width(BOX, 1.0) == pytest.approx((scale * 25) ** -0.5, rel=0.15)
    assert bench.step().phase == next_phase


def test_a_restart_ends_early_in_a_known_basin():
    bench = Bench(earlier=[Ending(0.0, basin=BASIN)]).until("done")
    assert (bench.state.endings[-1].joined, bench.state.endings[-1].value) == (True, 0)
    assert bench.context.n_rows < Bench().until("done").context.n_rows / 2


def test_a_restart_that_finds_a_lower_basin_descends_precisely():
    higher = replace(BASIN, u=np.array([2.0, 2.0]), value=5.0)
    bench = Bench(earlier=[Ending(5.0, basin=higher)]).until("done")
    assert bench.context.data.y.min() < 1e-3


def test_descend_again_gives_up_a_restart_whose_points_fail():
    bench = Bench(lambda U: 0.02 * quadratic(U)).until("restart")
    bench.step(constant(np.nan))
    assert bench.step().phase == "choose_restart"


def test_review_locates_the_trend_beneath_steps():
    bench = Bench(lambda U: np.floor(quadratic(U))).until("review")
    while bench.step().phase == "review":
        pass
    assert quadratic(bench.state.review.smoother.best.u) < 1


@pytest.mark.parametrize(
    ("values", "doubt", "margin", "n_due"),
    [
        ([5], "none", 0, 1),
        ([5], "slow", 0, 2),
        ([5], "wide", 0, 3),
        ([5, 5.05, 5], "wide", 0, 1),
        ([5, 4], "none", 0, 3),
        ([5, 7], "wide", 0, 2),
        ([5, 7], "wide", 10, 3),
        ([5, 7, 7], "wide", 10, 2),
        ([9, 8, 7, 6, 5], "wide", 0, 1),
        ([np.inf, np.inf], "wide", 10, 2),
    ],
)
def test_restarts_go_on_while_new_minima_turn_up(values, doubt, margin, n_due):
    endings = [Ending(value, doubt != "none", is_only_slow=doubt == "slow") for value in values]
    assert n_restarts_due(endings, Patience(1, 2, 3, most_restarts=5, margin=margin)) == n_due


def test_restarts_keep_away_from_known_minima_and_may_leave_the_plausible_box():
    rng, endings = np.random.default_rng(0), [Ending(0.0, basin=BASIN)]
    points = np.vstack([restart_point(endings * n, BOX, rng) for n in range(1, 21)])
    assert np.linalg.norm(points - CENTRE, axis=1).min() > 0.8
    assert np.abs(points[1::2]).max() <= 1 < np.abs(points[::2]).max() <= 3


def test_a_variable_on_a_bound_is_as_wide_as_its_slope_is_gentle():
    on_bound = replace(BASIN, u=np.array([-3.0, 0]), gradient=np.array([0.5, 0]))
    assert on_bound.width(BOX, 1.0) == 2


@pytest.mark.parametrize(
    ("phase", "n_spare", "n_iterations", "reason"),
    [
        ("search", 1, 3, None),
        ("search", 0, 3, "max_fun_evals"),
        ("search", 1, 4, "max_iter"),
        ("done", 0, 4, "tol_fun"),
    ],
)
def test_stop_reason(phase, n_spare, n_iterations, reason):
    bench = Bench(max_iter=3)
    context = replace(bench.context, history=[None] * n_iterations)
    assert stop_reason(replace(bench.state, phase=phase), context, n_spare) == reason


@pytest.mark.parametrize(
    ("fields", "options", "end"),
    [
        ({"n_quiet": 9}, {}, None),
        ({"n_quiet": 1, "is_confirmed": True}, {}, "confirmed"),
        ({"n_quiet": 0, "is_confirmed": True}, {}, None),
        ({"n_quiet": 9, "is_precise": False}, {}, "stalled"),
        ({"n_idle": 99}, {}, "stalled"),
        ({"n_explained": [0, 9]}, {}, "joined"),
        ({"mesh_size": 1e-7}, {}, "tol_mesh"),
        ({"n_idle": 99, "values": [1, 0, 0], "value": 0}, {"tol_stall_iters": 2}, None),
        ({"values": [1, 0, 0, 0], "value": 0}, {"tol_stall_iters": 2}, "tol_stall_iters"),
    ],
)
def test_descent_end(fields, options, end):
    bench = Bench(**options)
    assert descent_end(replace(bench.state.descent, **fields), bench.context) == end


def test_a_review_takes_tall_steps_for_noise_of_their_height():
    bench = Bench(lambda U: 20 * np.floor(quadratic(U) / 20)).until("review")
    assert bench.state.review.smoother.trend.noise_sd >= 20
    shown = np.delete(bench.context.data.y, bench.state.review.hidden)
    assert len(np.unique(shown)) == len(shown)
