"""Searching the conventions, modes and scale factors for the best match."""

import functools
import itertools
from typing import NamedTuple

from tensortool.inspection.identify import candidates, factors
from tensortool.inspection.identify.candidates import Candidate
from tensortool.inspection.identify.trial import Error, Trial

EXACT = Error(0, 0, 0)
# Besides those that fit on the probes, this many of the best are measured in full.
_RUNNERS_UP = 10
_MOST_MEASURED = 80
# A factor is tuned until the far edge is placed to this many decimals of a sample.
_ROUGH_PLACES = 1
_FINE_PLACES = 5


class Match(NamedTuple):
    candidate: Candidate
    error: Error


def sized_candidates(trial: Trial) -> list[Candidate]:
    return trial.possible(candidates.usual(trial.size, trial.dtype))


def search_sizes(trial: Trial) -> list[Match]:
    """Return the closest resizes to the target's size, best first."""
    return _measure_best(trial, sized_candidates(trial))


def search_factors(trial: Trial) -> list[Match]:
    """Add to those the scale factors that give that size, and do much better."""
    sized, matches = sized_candidates(trial), search_sizes(trial)
    if not matches or _is_as_good_as_exact(trial, matches[0].error):
        return matches
    best = matches[0].error
    scaled = _with_simple_factors(trial, sized)
    # These shift or stretch the usual grid a little, so they would lead the tuning astray.
    rare = candidates.rare(trial.dtype)
    variants = _with_simple_factors(trial, rare) + trial.possible(rare)
    found = _measure_best(trial, scaled + variants)
    if scaled and not trial.fits(min(best, found[0].error)):
        found += _measure_best(trial, _with_tuned_factors(trial, scaled))
    # A free parameter can always be bent a little closer, so it must explain much more.
    better = [match for match in dict.fromkeys(found) if is_far_below(match.error, best)]
    return sorted(matches + _simplest_factors(better), key=lambda match: match.error)


def _is_as_good_as_exact(trial: Trial, error: Error) -> bool:
    return trial.fits(error) if trial.dtype.kind == "f" else error == EXACT


def is_far_below(error: Error, other: Error) -> bool:
    if error.non_finite_mismatches != other.non_finite_mismatches:
        return error < other
    return error.mean < other.mean / 2


def closeness_of(trial: Trial, candidate: Candidate) -> tuple[int, float]:
    """Rank by the mean, which unlike the largest error falls steadily towards a match."""
    estimate = trial.estimate(candidate)
    return estimate.non_finite_mismatches, estimate.mean


def _measure_best(trial: Trial, options: list[Candidate]) -> list[Match]:
    ranked = sorted(options, key=functools.partial(closeness_of, trial))
    fitting = [candidate for candidate in ranked if trial.fits(trial.estimate(candidate))]
    chosen = {*fitting[:_MOST_MEASURED], *ranked[:_RUNNERS_UP]}
    matches = [Match(c, trial.measure(c)) for c in dict.fromkeys(options) if c in chosen]
    return sorted(matches, key=lambda match: match.error)


def _with_simple_factors(trial: Trial, sized: list[Candidate]) -> list[Candidate]:
    filters = [candidate for candidate in sized if candidate.heeds_factors]
    guesses = factors.guesses(trial.in_lengths, trial.size)
    return trial.possible(c._replace(factors=guess) for guess in guesses for c in filters)


def _with_tuned_factors(trial: Trial, scaled: list[Candidate]) -> list[Candidate]:
    """Tune the best of each mode roughly, then the best of all finely."""
    closeness = functools.partial(closeness_of, trial)

    def relatives(tuned: Candidate) -> list[Candidate]:
        """The factors that suit one filter suit those like it, and one of them may be better."""
        return trial.possible(dict.fromkeys(c._replace(factors=tuned.factors) for c in scaled))

    each = [[position] for position in range(len(trial.axes))]
    starts = {
        (c.convention.name, c.how.mode): c for c in sorted(scaled, key=closeness, reverse=True)
    }
    rough = min((_tune(trial, c, each, _ROUGH_PLACES) for c in starts.values()), key=closeness)
    best = min(relatives(rough), key=closeness)
    together = _tune(trial, best, [list(range(len(trial.axes)))], _FINE_PLACES)
    return [*relatives(together), *relatives(_tune(trial, together, each, _FINE_PLACES))]


def _tune(trial: Trial, best: Candidate, groups: list[list[int]], places: int) -> Candidate:
    """Find the factors a digit at a time. The axes of a group share theirs."""
    most_digits = len(str(max(trial.in_lengths) - 1)) + places
    for digits, group in itertools.product(range(2, most_digits + 1), groups):
        if _is_as_good_as_exact(trial, trial.estimate(best)):
            break
        assert best.factors is not None
        nearby = factors.neighbours(best.factors, group, digits, trial.in_lengths, trial.size)
        rivals = trial.possible(best._replace(factors=other) for other in nearby)
        best = min([best, *rivals], key=functools.partial(closeness_of, trial))
    return best


def _simplest_factors(matches: list[Match]) -> list[Match]:
    """Keep for each filter its best factors; of equally good ones, the first."""
    kept: dict[Candidate, Match] = {}
    for match in sorted(matches, key=lambda match: match.error):
        kept.setdefault(match.candidate._replace(factors=None), match)
    return list(kept.values())
