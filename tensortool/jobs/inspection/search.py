"""Searching the conventions, modes and scale factors for the best match."""

import itertools
from typing import NamedTuple

from tensortool.jobs.inspection import candidates, factors
from tensortool.jobs.inspection.candidates import Candidate
from tensortool.jobs.inspection.trial import Error, Trial

EXACT = Error(0, 0, 0)
# Besides those that fit on the probes, this many of the best are measured in full.
_RUNNERS_UP = 10
_MOST_MEASURED = 80
# How many of each convention have their factors tuned when no simple factor fits.
_TUNED = 3
# Decimal places to tune to, counted in samples at the far edge: for each, then for the winner.
_ROUGH_PLACES = 1
_FINE_PLACES = 5


class Match(NamedTuple):
    candidate: Candidate
    error: Error


def search(trial: Trial) -> list[Match]:
    """Return the closest resizes, best first."""
    sized = trial.possible(candidates.by_size(trial.size))
    matches = _measure_best(trial, sized)
    if not matches or _is_as_good_as_exact(trial, matches[0].error):
        return matches
    best = matches[0].error
    scaled = _with_simple_factors(trial, sized)
    found = _measure_best(trial, scaled)
    if not trial.fits(best) and not (found and trial.fits(found[0].error)):
        found += _measure_best(trial, _with_tuned_factors(trial, scaled))
    # A free parameter can always be bent a little closer, so it must explain much more.
    better = [match for match in dict.fromkeys(found) if _is_far_below(match.error, best)]
    return sorted(matches + _simplest_factors(better), key=lambda match: match.error)


def count_ties(trial: Trial, matches: list[Match]) -> int:
    """Count the leading matches that fit, and that the data cannot tell from the first."""
    best = matches[0].error

    def is_tied(error: Error) -> bool:
        is_close = error.largest == best.largest and error.mean <= 1.1 * best.mean
        return trial.fits(error) and (trial.dtype.kind == "f" or is_close)

    return sum(1 for _ in itertools.takewhile(is_tied, (match.error for match in matches)))


def _is_as_good_as_exact(trial: Trial, error: Error) -> bool:
    return trial.fits(error) if trial.dtype.kind == "f" else error == EXACT


def _is_far_below(error: Error, other: Error) -> bool:
    if error.non_finite_mismatches != other.non_finite_mismatches:
        return error < other
    return error.mean < other.mean / 2


def _closeness(trial: Trial, candidate: Candidate) -> tuple[int, float]:
    """Rank by the mean, which unlike the largest error falls steadily towards a match."""
    estimate = trial.estimate(candidate)
    return estimate.non_finite_mismatches, estimate.mean


def _measure_best(trial: Trial, options: list[Candidate]) -> list[Match]:
    ranked = sorted(options, key=lambda candidate: _closeness(trial, candidate))
    fitting = [candidate for candidate in ranked if trial.fits(trial.estimate(candidate))]
    chosen = {*fitting[:_MOST_MEASURED], *ranked[:_RUNNERS_UP]}
    matches = [Match(c, trial.measure(c)) for c in dict.fromkeys(options) if c in chosen]
    return sorted(matches, key=lambda match: match.error)


def _with_simple_factors(trial: Trial, sized: list[Candidate]) -> list[Candidate]:
    # This transformation is half_pixel unless a factor has been rounded to a size.
    filters = [*sized, *candidates.onnx_filters("half_pixel_symmetric")]
    filters = [candidate for candidate in filters if candidate.heeds_factors]
    guesses = factors.guesses(trial.in_lengths, trial.size)
    scaled = [candidate._replace(factors=guess) for guess in guesses for candidate in filters]
    return trial.possible([*scaled, *candidates.by_aspect_policy(filters)])


def _with_tuned_factors(trial: Trial, scaled: list[Candidate]) -> list[Candidate]:
    starts: dict[str, dict[Candidate, Candidate]] = {}
    for candidate in sorted(scaled, key=lambda candidate: _closeness(trial, candidate)):
        chosen = starts.setdefault(candidate.convention, {})
        if candidate.factors and len(chosen) < _TUNED:
            chosen.setdefault(candidate._replace(factors=None), candidate)
    tuned = [
        _tune(trial, start, _ROUGH_PLACES)
        for chosen in starts.values()
        for start in chosen.values()
    ]
    if not tuned:
        return []
    # The factors that suit one filter best suit its near relations too.
    best = min(tuned, key=lambda candidate: _closeness(trial, candidate))
    best = _tune(trial, best, _FINE_PLACES)
    return trial.possible(
        [*(c._replace(factors=best.factors) for c in scaled if c.factors), *tuned]
    )


def _tune(trial: Trial, best: Candidate, places: int) -> Candidate:
    """Find the factors a digit at a time."""
    for digits in range(2, len(str(max(trial.in_lengths) - 1)) + places + 1):
        for position, lengths in enumerate(zip(trial.in_lengths, trial.size, strict=True)):
            if _is_as_good_as_exact(trial, trial.estimate(best)):
                return best
            assert best.factors is not None
            before, (factor, *after) = best.factors[:position], best.factors[position:]
            low, high = factors.bounds(*lengths)
            reach = 10.0 ** (1 - digits)
            nearby = factors.decimals(max(low, factor - reach), min(high, factor + reach), digits)
            rivals = trial.possible(best._replace(factors=(*before, f, *after)) for f in nearby)
            best = min([best, *rivals], key=lambda candidate: _closeness(trial, candidate))
    return best


def _simplest_factors(matches: list[Match]) -> list[Match]:
    """Keep for each filter its best factors; of equally good ones, the first."""
    kept: dict[Candidate, Match] = {}
    for match in sorted(matches, key=lambda match: match.error):
        kept.setdefault(match.candidate._replace(factors=None), match)
    return list(kept.values())
