"""Finding the subjects whose runs say too little about where the population lies, and running them again.

The *expected* posterior is the one that a rerun should give if the subject's present likelihood is right.
Fresh evaluations at draws from it test an exact log-likelihood. The less it resembles the posterior of the
subject's latest run, the more hangs on the details of that run, and so the stricter the test.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpcore.study import Problem, Study
from gpcore.study.fingerprints import digest
from gpcore.study.groups import listing
from gpcore.study.results import confirmed_problems
from gpcore.study.runner import Job
from gpcore.types import Array
from pyvbmc.mixture import GaussianMixture
from pyvbmc.pooling.subjects import Subject
from pyvbmc.study.runs import Run, run_under

TOLERANCE = 0.25
"""The greatest RMS error of the log-likelihood, if the expected posterior is that of the latest run."""
TAIL = 0.005
"""A run says little about this share of its posterior, at each end of each parameter."""
MAX_TAIL_WEIGHT = 30
LEAST_TESTS, TESTS_PER_PARAMETER = 12, 2
N_DRAWS = 2000


def novelty(
    expected: GaussianMixture, seen: GaussianMixture, n_subjects: int, rng: np.random.Generator
) -> float:
    """Return how far one posterior lies from another. Beyond 1, what holds for the one may not for the other.

    It is their Kullback-Leibler divergence, plus a term for the mass that moves into a tail. Runs
    underestimate their tails, and since all do so alike, that error grows with the number of subjects.
    """
    draws, old = (mixture.sample(N_DRAWS, rng, balanced=True)[0] for mixture in (expected, seen))
    divergence = max(np.mean(expected.log_pdf(draws) - seen.log_pdf(draws)), 0.0)
    lowest, highest = np.quantile(old, [TAIL, 1 - TAIL], axis=0)
    in_tail = np.max([np.mean(draws < lowest, axis=0), np.mean(draws > highest, axis=0)])
    return float(divergence + min(n_subjects / 2, MAX_TAIL_WEIGHT) * max(in_tail - TAIL, 0.0))


@dataclass(eq=False)
class Reruns:
    """Evaluates the subjects' log-likelihoods, and updates the subjects with what it learns."""

    study: Study
    options: Mapping[str, object]
    rng: np.random.Generator
    may_evaluate: bool
    _problems: dict[Subject, Problem] = field(default_factory=dict)

    def needed(self, priors: Mapping[Subject, GaussianMixture]) -> dict[Subject, GaussianMixture]:
        """Return the subjects that need a run under their priors, with those."""
        needy, untested = set(), {}
        for subject, prior in priors.items():
            expected = subject.likelihood.posterior(*prior.moments())
            subject.novelty = novelty(expected, subject.latest, len(priors), self.rng)
            if subject.trusted and novelty(expected, subject.trusted, len(priors), self.rng) < 1:
                continue
            if self.may_evaluate and subject.testable:
                untested[subject] = expected, TOLERANCE / (1 + subject.novelty)
            elif subject.novelty > 1:
                needy.add(subject)
        misfits = self._test({subject: expected for subject, (expected, _) in untested.items()})
        for (subject, (expected, tolerance)), misfit in zip(untested.items(), misfits, strict=True):
            if misfit < tolerance:
                subject.trusted = expected
            else:
                needy.add(subject)
        return {subject: prior for subject, prior in priors.items() if subject in needy}

    def run(self, priors: Mapping[Subject, GaussianMixture]) -> None:
        """Run each subject under its prior, with its earlier evaluations."""
        self._confirm(list(priors))
        jobs = [
            self._job(
                subject,
                [prior.means, prior.chols, subject.known.y, sorted(map(repr, self.options.items()))],
                partial(run_under, prior, subject.known_under(prior), self.options),
            )
            for subject, prior in priors.items()
        ]
        for (subject, prior), run in zip(priors.items(), self.study.run(jobs, count=True), strict=True):
            subject.learn_from_run(run, prior, self.rng)

    def _test(self, expected: Mapping[Subject, GaussianMixture]) -> list[float]:
        """Return the RMS error of each subject's likelihood, at draws from these posteriors."""
        self._confirm(list(expected))
        jobs, misfits = [], []
        for subject, posterior in expected.items():
            n = LEAST_TESTS + TESTS_PER_PARAMETER * posterior.n_dims
            X = subject.scale.from_z(posterior.sample(n, self.rng, balanced=True)[0])
            jobs.append(self._job(subject, [X], partial(_evaluate, X)))
        for subject, run in zip(expected, self.study.run(jobs, count=True), strict=True):
            fresh = run.evaluations
            subject.learn_from_test(fresh)
            errors = fresh.y - subject.likelihood.log_value(subject.scale.to_z(fresh.X))
            # An error counts as 2 at most, which is what an impossible point or a fault gets.
            misfits.append(float(np.sqrt(np.mean(np.fmin(np.abs(errors), 2) ** 2))))
        return misfits

    def _job(self, subject: Subject, inputs: list[object], work: partial[Run]) -> Job:
        """The name stands for all that the job depends on, so that a checkpoint can serve several models."""
        return Job(self._problems[subject], f"pool-{digest(inputs)[:16]}", work, keep=True)

    def _confirm(self, subjects: Sequence[Subject]) -> None:
        """Make sure, once for each, that these subjects have their model and that it is unchanged."""
        if detached := [subject.first.label for subject in subjects if subject.first._problem is None]:
            raise RuntimeError(
                f"The runs of {listing(detached)} say too little about where the population lies, and must "
                "be run again, but a saved result holds neither the model nor the data. First call "
                "posteriors.attach(log_likelihood, params, data). For a rough answer, pass max_reruns=0."
            )
        new = [subject for subject in subjects if subject not in self._problems]
        problems = confirmed_problems([subject.first for subject in new], self.study)
        self.study.adopt(problems)
        self._problems |= zip(new, problems, strict=True)


def _evaluate(X: Array, job: Job) -> Run:
    """A test is kept in a checkpoint as a run that has only evaluations."""
    values = job.objective().evaluate_all(X)
    return Run(landmark=values[:1], evaluations=values, warm=False, converged=True)
