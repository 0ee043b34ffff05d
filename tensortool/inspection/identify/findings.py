"""What a search found: the matches as commands, and how well they explain the target."""

import itertools
import statistics
from collections.abc import Callable
from typing import NamedTuple

from tensortool.inspection.identify.candidates import Candidate
from tensortool.inspection.identify.search import Match
from tensortool.inspection.identify.trial import Error, Trial

# A match is very close when the other modes' mean errors are this many times its own.
_FAR_BETTER = 4


class Explanation(NamedTuple):
    # The subcommand, and its arguments apart from the files.
    command: str
    options: list[str]
    # The resize as its library spells it, or None if nothing is resized or no library has it.
    call: str | None
    error: Error
    fits: bool


class Findings(NamedTuple):
    # Best first.
    explanations: list[Explanation]
    # How many of the first fit equally well. 0 when nothing fits.
    ties: int
    tolerance: float
    # When nothing fits: whether the first is far better than the rest,
    is_very_close: bool = False
    # and the width of the border, if that is the only place where it misses.
    border: int | None = None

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
        return findings._replace(is_very_close=is_very_close, border=border)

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
