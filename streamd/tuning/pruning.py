"""Takes hidden units and inputs out of a network, for as long as the output stays small enough.

The kernels are dense, so a weight of zero would save nothing. Whole units go, and whole inputs with all their
connections, and what is left learns the primed model's sample anew.
"""

import math
import time
from collections.abc import Callable

from streamd.tuning.genes import Genes
from streamd.tuning.trials import Measure, Trials


def prune(
    genes: Genes,
    trials: Trials,
    start: Measure,
    growth: float,
    until: float,
    show: Callable[[str, Measure], None],
) -> Measure:
    """The last step that is confirmed to grow the output by no more than `growth`, as a share of it."""
    trail = [trials.on_part(start.options)]
    # A cut costs about what it did before the last one, so only the cheapest is measured again.
    costs: dict[tuple[str, str], float] = {}
    while (cuts := genes.cuts(trail[-1].options)) and time.monotonic() < until:
        cut = min(cuts, key=lambda each: costs.get(each, -math.inf))
        is_measured, measure = cuts[cut] in trials.tried, trials.sized(cuts[cut])
        costs[cut] = measure.size - trail[-1].size
        if is_measured:
            if measure.size > trail[0].size * (1 + growth):
                break
            trail.append(measure)
            show(f"cut {len(trail) - 1}", measure)

    # The rest may be less forgiving than the part: halve the way back to a step that holds.
    result, sound, unsound, step = start, 0, len(trail), len(trail) - 1
    while step > sound:
        show("on the rest", confirmed := trials.on_rest(trail[step].options))
        if confirmed.size <= start.size * (1 + growth):
            result, sound = confirmed, step
        else:
            unsound = step
        step = (sound + unsound) // 2
    return result
