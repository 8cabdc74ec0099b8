"""Scores the anomaly detector on the Numenta Anomaly Benchmark, with NAB's own scorer.

    make bench SUITE=anomalies CORPUS=PATH/TO/NAB

The detector gets each series' values in order, and nothing else. NAB gets the score of each event at the
sample where it is raised, and 0 elsewhere.
"""

import argparse
import json
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas

from report import print_row, print_table, rounded
from streamd_sensor.anomalies import ANOMALY_BITS, judge

FULL_SCALE = 1000  # bits: NAB takes scores from 0 to 1


def nab_scores(checkout: Path, bits: int) -> None:
    # NAB's runner needs an old pandas, and leaves all the scoring to this class.
    sys.path.insert(0, str(checkout))
    from nab.sweeper import Sweeper

    costs = json.loads((checkout / "config/profiles.json").read_text())["standard"]["CostMatrix"]
    labels = json.loads((checkout / "labels/combined_windows.json").read_text())
    sweeper, points = Sweeper(costMatrix=costs), []
    for name, windows in labels.items():
        series = pandas.read_csv(checkout / "data" / name)
        verdicts = judge(series["value"], threshold=bits)
        events, scores = verdicts[verdicts["event"]], np.zeros(len(series))
        scores[events["index"]] = events["score"] / FULL_SCALE
        times = list(map(datetime.fromisoformat, series["timestamp"]))
        limits = [tuple(map(datetime.fromisoformat, window)) for window in windows]
        points += sweeper.calcSweepScore(times, scores.tolist(), limits, name)
    sweep = sweeper.calcScoreByThreshold(points)
    null, perfect = sweep[0].score, costs["tpWeight"] * sum(map(len, labels.values()))
    every_event, optimised = sweep[-2], max(sweep, key=lambda row: row.score)  # the last threshold is 0
    for title, row in ("every event", every_event), ("NAB's optimised threshold", optimised):
        score = 100 * (row.score - null) / (perfect - null)
        print_row(f"{bits} bits, {title}", f"{score:.1f}", row.fp)


def steady_noise() -> None:
    random, count = np.random.default_rng(0), 4_000_000
    print_table(["Steady noise", "Events in a million samples", "M samples/s"])
    for kind in ("normal", "uniform", "laplace", "lognormal"):
        values = getattr(random, kind)(size=count)
        start = time.process_time()
        events = judge(values)["event"].sum()
        speed = count / (time.process_time() - start) / 1e6
        print_row(kind, f"{events / count * 1e6:.1f}", rounded(speed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("nab", type=Path, help="a checkout of numenta/NAB")
    parser.add_argument("--threshold", type=int, nargs="+", default=[ANOMALY_BITS, 8], metavar="BITS")
    arguments = parser.parse_args()
    if not (arguments.nab / "nab/sweeper.py").is_file():
        parser.error(f"{arguments.nab} is not a checkout of numenta/NAB")
    print_table(["Threshold", "NAB's standard profile", "False alarms"])
    for bits in arguments.threshold:
        nab_scores(arguments.nab, bits)
    steady_noise()


if __name__ == "__main__":
    main()
