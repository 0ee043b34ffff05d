"""Searching the conventions, modes and scale factors, and ranking what was found."""

import functools
import itertools
import statistics
from collections.abc import Callable
from typing import NamedTuple

from tensortool.inspection.identify import candidates
from tensortool.inspection.identify.candidates import Candidate
from tensortool.inspection.identify.trial import Error, Trial

# How many candidates are measured in full: of those that fit on the probes, and of the closest.
_MOST_MEASURED = 80
_RUNNERS_UP = 10
# An array of more values than this gets half as many of either.
_LARGE = 1 << 20
# Besides those that fit at a glance, this many of the best are tried on all the probes.
_SHORTLIST = 16
# If one of this many guesses at the scale factors is exact, no others are tried.
_LIKELIEST_FACTORS = 2
_MOST_TUNED = 4
# A factor is tuned until the far edge is placed to this many decimals of a sample.
_ROUGH_PLACES = 1
_FINE_PLACES = 5

# A match is very close when the other modes' mean errors are this many times its own.
_FAR_BETTER = 4
# A match is worth showing if its mean error is under this share of the target's own spread.
_NEAR = 0.15


class Match(NamedTuple):
    """A candidate, and its error over the whole array."""

    candidate: Candidate
    error: Error


def search_sizes(trial: Trial) -> list[Match]:
    """Return the closest resizes to the target's size, best first."""
    return _measure(trial, _ranked(trial, trial.candidates), trial.candidates)


def search_factors(trial: Trial) -> list[Match]:
    """Return the matches of `search_sizes`, with any scale factors that do much better."""
    matches = search_sizes(trial)
    if not matches or trial.is_exact(matches[0].error):
        return matches
    best = matches[0].error
    found = _exact_by_likeliest_factors(trial) or _closest_by_any_factors(trial, matches)
    # A free parameter can always be bent a little closer, so it must explain much more.
    better = [match for match in dict.fromkeys(found) if is_far_below(match.error, best)]
    return sorted(matches + _simplest_factors(better), key=lambda match: match.error)


def _exact_by_likeliest_factors(trial: Trial) -> list[Match]:
    """Try the simplest scale factors, and return their matches if one is exact."""
    usual = candidates.usual(trial.size, trial.dtype)
    scaled = _with_simple_factors(trial, usual, _LIKELIEST_FACTORS)
    if not any(trial.is_exact(trial.glance(candidate)) for candidate in scaled):
        return []
    found = _measure(trial, _ranked(trial, scaled), scaled)
    return found if trial.is_exact(found[0].error) else []


def _closest_by_any_factors(trial: Trial, matches: list[Match]) -> list[Match]:
    """Search for scale factors that beat `matches`, which were found by size alone."""
    usual, best = candidates.usual(trial.size, trial.dtype), matches[0].error
    scaled = _with_simple_factors(trial, usual)
    # These shift or stretch the usual grid a little, so they would lead the tuning astray.
    rare = candidates.rare(trial.dtype)
    variants = _with_simple_factors(trial, rare) + trial.plausible(rare)
    ranked = _ranked(trial, scaled + variants)
    found = _measure(trial, [c for c in ranked if trial.fits(trial.estimate(c))], scaled + variants)
    if scaled and not trial.fits(min([best, *(match.error for match in found)])):
        tuned = _with_tuned_factors(trial, scaled, usual)
        ranked = sorted(ranked + _ranked(trial, tuned), key=functools.partial(_closeness, trial))
        scaled += tuned
    # What does no better on the probes than a size did is not worth measuring.
    rival = min(_closeness(trial, match.candidate) for match in matches)
    closer = [candidate for candidate in ranked if _closeness(trial, candidate) < rival]
    return found + _measure(trial, closer, scaled + variants)


def is_far_below(error: Error, other: Error) -> bool:
    """Tell whether an error is under half of another, or has fewer non-finite mismatches."""
    if error.non_finite_mismatches != other.non_finite_mismatches:
        return error < other
    return error.mean < other.mean / 2


def _closeness(trial: Trial, candidate: Candidate) -> tuple[int, float]:
    return trial.estimate(candidate).on_average


def shortlist(trial: Trial, options: list[Candidate], count: int = _SHORTLIST) -> list[Candidate]:
    """Keep, in their order, the candidates that look best at a glance."""
    best = set(_by_glance(trial, options)[:count])
    return [candidate for candidate in options if candidate in best]


def _by_glance(trial: Trial, options: list[Candidate]) -> list[Candidate]:
    return sorted(options, key=lambda candidate: trial.glance(candidate).on_average)


def _ranked(trial: Trial, options: list[Candidate]) -> list[Candidate]:
    """Return the plausible candidates, from the closest on the probes."""
    count = _SHORTLIST + sum(trial.fits(trial.glance(candidate)) for candidate in options)
    return sorted(shortlist(trial, options, count), key=functools.partial(_closeness, trial))


def _measure(trial: Trial, ranked: list[Candidate], options: list[Candidate]) -> list[Match]:
    """Measure the first of `ranked` in full. Equal ones stay in the order of `options`."""
    fitting = [candidate for candidate in ranked if trial.fits(trial.estimate(candidate))]
    share = 2 if trial.values > _LARGE else 1
    chosen = {*fitting[: _MOST_MEASURED // share], *ranked[: _RUNNERS_UP // share]}
    matches = [Match(c, trial.measure(c)) for c in dict.fromkeys(options) if c in chosen]
    return sorted(matches, key=lambda match: match.error)


def _with_simple_factors(
    trial: Trial, sized: list[Candidate], most: int | None = None
) -> list[Candidate]:
    filters = [candidate for candidate in sized if candidate.heeds_factors]
    guesses = candidates.guesses(trial.in_lengths, trial.size)[:most]
    return trial.plausible(c._replace(factors=guess) for guess in guesses for c in filters)


def _with_tuned_factors(
    trial: Trial, scaled: list[Candidate], sized: list[Candidate]
) -> list[Candidate]:
    """Refine the scale factors: roughly for the best of each mode, then finely for the winner."""
    closeness = functools.partial(_closeness, trial)

    def relatives(tuned: Candidate) -> list[Candidate]:
        """Give the tuned factors to every other filter, one of which may be better."""
        return trial.plausible(c._replace(factors=tuned.factors) for c in sized if c.heeds_factors)

    each = [[position] for position in range(len(trial.axes))]
    kinds: dict[tuple[str, bool], list[Candidate]] = {}
    for candidate in _by_glance(trial, scaled):
        # Attributes may give a mode another grid, whose best factors are others.
        has_attributes = bool(candidate.convention.spell())
        kinds.setdefault((candidate.how.mode, has_attributes), []).append(candidate)
    starts = sorted((min(kind[:4], key=closeness) for kind in kinds.values()), key=closeness)
    tuned = (_tune(trial, start, each, _ROUGH_PLACES) for start in starts[:_MOST_TUNED])
    best = min(shortlist(trial, relatives(min(tuned, key=closeness))), key=closeness)
    together = _tune(trial, best, [list(range(len(trial.axes)))], _FINE_PLACES)
    apart = _tune(trial, together, each, _FINE_PLACES)
    return list(dict.fromkeys(relatives(together) + relatives(apart)))


def _tune(trial: Trial, best: Candidate, groups: list[list[int]], places: int) -> Candidate:
    """Find the factors a digit at a time. The axes of a group share theirs."""
    most_digits = len(str(max(trial.in_lengths) - 1)) + places
    for digits, group in itertools.product(range(2, most_digits + 1), groups):
        if trial.is_exact(trial.estimate(best)):
            break
        assert best.factors is not None
        nearby = candidates.neighbours(best.factors, group, digits, trial.in_lengths, trial.size)
        rivals = trial.possible(best._replace(factors=other) for other in nearby)
        best = min([best, *rivals], key=functools.partial(_closeness, trial))
    return best


def _simplest_factors(matches: list[Match]) -> list[Match]:
    """Keep each filter's best match. Of equal ones the first wins, whose factors are simplest."""
    kept: dict[Candidate, Match] = {}
    for match in sorted(matches, key=lambda match: match.error):
        kept.setdefault(match.candidate._replace(factors=None), match)
    return list(kept.values())


class Explanation(NamedTuple):
    """A match as the user sees it: a command, a library call and an error."""

    # The subcommand, and its arguments apart from the files.
    command: str
    options: list[str]
    # The resize as its library spells it, or None if nothing is resized or no library has it.
    call: str | None
    error: Error
    fits: bool


class Findings(NamedTuple):
    """All that `identify` reports."""

    # Best first.
    explanations: list[Explanation]
    # How many of the first fit equally well. 0 when nothing fits.
    ties: int
    tolerance: float
    # Whether the first is far better than the rest, although nothing fits.
    is_very_close: bool = False
    # The width of the border, if the first misses there and nowhere else.
    border: int | None = None
    # Whether even the first is so far off that its options say nothing of what was done.
    is_far: bool = False

    @property
    def error(self) -> Error:
        return self.explanations[0].error

    def with_options(self, words: list[str]) -> "Findings":
        longer = [each._replace(options=each.options + words) for each in self.explanations]
        return self._replace(explanations=longer)


class Ranking(NamedTuple):
    """The matches of one trial, best first, and how to write each as a command."""

    trial: Trial
    matches: list[Match]
    command: str
    options: Callable[[Candidate], list[str]]

    @property
    def error(self) -> Error:
        return self.matches[0].error

    @property
    def fits(self) -> bool:
        return self.trial.fits(self.error)

    @property
    def is_exact(self) -> bool:
        return self.trial.is_exact(self.error)

    @property
    def nearest(self) -> Match:
        """The best by the mean error, which a few wrong samples do not spoil."""
        return min(self.matches, key=lambda match: match.error.on_average)

    def findings(self) -> Findings:
        if self.fits:
            return self._findings(self.matches, self._count_ties())
        nearest = self.nearest
        border, is_very_close = self.trial.border(nearest.candidate), self._stands_out(nearest)
        # Any match that ranks before a near miss owes that to the luck of one sample.
        start = self.matches.index(nearest) if border or is_very_close else 0
        findings = self._findings(self.matches[start:], 0)
        is_near = border or is_very_close or nearest.error.mean < _NEAR * self.trial.spread
        return findings._replace(is_very_close=is_very_close, border=border, is_far=not is_near)

    def _findings(self, matches: list[Match], ties: int) -> Findings:
        trial = self.trial
        explanations = [
            Explanation(
                self.command,
                self.options(candidate),
                candidate.call(trial.size) if trial.resizes else None,
                error,
                trial.fits(error),
            )
            for candidate, error in matches
        ]
        return Findings(explanations, ties, trial.tolerance)

    def _count_ties(self) -> int:
        """Count the leading matches that fit, and that the data cannot tell from the first."""
        best, trial = self.error, self.trial

        def is_tied(match: Match) -> bool:
            error = match.error
            is_close = error.largest <= 1.01 * best.largest and error.mean <= 1.1 * best.mean
            return trial.fits(error) and (trial.dtype.kind == "f" or is_close)

        return sum(1 for _ in itertools.takewhile(is_tied, self.matches))

    def _stands_out(self, match: Match) -> bool:
        """Tell whether a match is far better than the best of most other modes."""
        best_of: dict[str, float] = {}
        for candidate in self.trial.candidates:
            mode, mean = candidate.how.mode, self.trial.glance(candidate).mean
            best_of[mode] = min(best_of.get(mode, mean), mean)
        rest = [mean for mode, mean in best_of.items() if mode != match.candidate.how.mode]
        own = max(match.error.mean, self.trial.glance(match.candidate).mean)
        is_finite = not match.error.non_finite_mismatches
        return is_finite and bool(rest) and _FAR_BETTER * own < statistics.median(rest)
