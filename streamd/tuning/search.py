"""A genetic search for the smallest output at a given speed."""

import math
import random
import time
from collections.abc import Callable, Iterable

from streamd.sdk import Options
from streamd.tuning.genes import Genes
from streamd.tuning.trials import Measure, Trials

_ROUNDS = 4
_BREEDING_SHARE = 0.85
_PARENTS = 6
_ATTEMPTS = 300
_MARGIN = 1.03  # the fastest of many trials owes something to luck
_NOISE = 1.15
_TRIFLE = 0.0005


def best_of(measures: Iterable[Measure], min_speed: float) -> Measure:
    """The smallest that is fast enough, or else the fastest."""
    return min(measures, key=lambda each: (max(min_speed - each.speed, 0), each.size))


def _front(measures: Iterable[Measure]) -> list[Measure]:
    """Those than which no other is both faster and smaller."""
    front: list[Measure] = []
    for each in sorted(measures, key=lambda each: -each.speed):
        if not front or each.size < front[-1].size:
            front.append(each)
    return front


class Search:
    """Each round breeds on the part, and ends by confirming its best on the rest.

    A short part does not run at the speed of the whole, so each confirmation corrects the trials' goal.
    """

    def __init__(
        self,
        genes: Genes,
        trials: Trials,
        start: Measure,
        min_speed: float,
        show: Callable[[str, Measure], None],
    ) -> None:
        self._genes, self._trials, self._min_speed, self._show = genes, trials, min_speed, show
        self._chance = random.Random(0)
        self._confirmed = {start.options: start}
        self._start = self._best = trials.on_part(start.options)
        self._population = [self._start]
        self._goal = self._goal_after(start)

    def run(self, deadline: float, confirming_seconds: float, may_give_up: bool) -> Measure:
        """The best that was confirmed, which may be the start. If still too slow, it may give up halfway."""
        for preset in self._trials.presets():
            self._try(self._genes.changed(self._genes.start, self._genes.of(preset)))
        for left in range(_ROUNDS, 0, -1):
            now = time.monotonic()
            span = (deadline - now) / left - confirming_seconds
            while (
                time.monotonic() < now + _BREEDING_SHARE * span and (child := self._new_child()) is not None
            ):
                self._try(child)
            options = self._simplest(self._best, deadline - confirming_seconds).options
            if options not in self._confirmed and (time.monotonic() < deadline or len(self._confirmed) == 1):
                confirmed = self._confirmed[options] = self._trials.on_rest(options)
                self._show("on the rest", confirmed)
                self._goal = self._goal_after(confirmed)
                self._best = best_of(self._population, self._goal)
            fastest = max(each.speed for each in self._confirmed.values())
            if may_give_up and left <= _ROUNDS // 2 + 1 and fastest < self._min_speed:
                break
        return best_of(self._confirmed.values(), self._min_speed)

    def _goal_after(self, confirmed: Measure) -> float:
        return _MARGIN * self._min_speed * self._trials.tried[confirmed.options].speed / confirmed.speed

    def _try(self, options: Options | None) -> Measure | None:
        if options is None:
            return None
        measure = self._trials.on_part(options, give_up_below=min(self._goal, self._start.speed) / 2)
        # The same size means that the changes did nothing, and must not spread on a lucky timing.
        if any(
            each.size == measure.size and each.speed * _NOISE > measure.speed for each in self._population
        ):
            return measure
        self._population.append(measure)
        if best_of((self._best, measure), self._goal) is not self._best:
            self._best = measure
            self._show(f"trial {len(self._trials.tried)}", measure)
        return measure

    def _new_child(self) -> Options | None:
        """Parents come from both sides of the goal: one's speed may pay for the other's size."""
        front = sorted(_front(self._population), key=lambda each: abs(math.log(each.speed / self._goal)))
        parents = [self._best, self._best, *front[:_PARENTS]]
        for attempt in range(_ATTEMPTS):
            if attempt == _ATTEMPTS // 2:
                parents = self._population
            mother = self._chance.choice(parents)
            father = self._chance.choice(parents) if self._chance.random() < 0.3 else mother
            child = self._genes.child(mother.options, father.options, self._chance)
            if child is not None and child not in self._trials.tried:
                return child
        return None

    def _simplest(self, best: Measure, until: float) -> Measure:
        """Undoes changes that gain nothing. A table that suits the part may be too small in use."""
        most_size, least_speed = best.size * (1 + _TRIFLE), min(self._goal, best.speed) / _MARGIN
        for name, value in self._genes.of(self._genes.start).items():
            if getattr(best.options, name) == value or time.monotonic() > until:
                continue
            if (undone := self._try(self._genes.changed(best.options, {name: value}))) is None:
                continue
            is_same = undone.size == best.size and undone.speed * _NOISE > best.speed
            if is_same or (undone.size <= most_size and undone.speed >= least_speed):
                best = undone
        return best
