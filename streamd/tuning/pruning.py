"""Takes hidden units and inputs out of a network, for as long as the output stays small enough.

The kernels are dense, so a weight of zero would save nothing. Whole units go, and whole inputs with all their
connections, and what is left learns the primed model's sample anew.
"""

import time
from collections.abc import Callable

from streamd.sdk import Options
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
    while smaller := _smaller(genes, trials, trail[-1].options, until):
        if (best := min(smaller, key=lambda each: each.size)).size > trail[0].size * (1 + growth):
            break
        trail.append(best)
        show(f"cut {len(trail) - 1}", best)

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


def _smaller(genes: Genes, trials: Trials, options: Options, until: float) -> list[Measure]:
    candidates = (genes.changed(options, {name: value}) for name, value in genes.cuts(options))
    return [trials.on_part(each) for each in candidates if each is not None and time.monotonic() < until]
