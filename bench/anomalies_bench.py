"""Scores the anomaly detector on the Numenta Anomaly Benchmark, with NAB's own scorer, and on SKAB.

    python bench/anomalies_bench.py PATH/TO/NAB --skab PATH/TO/SKAB

Each file is watched from its start, as CSV without its labels, in the daemon's way and in that of
`streamd anomalies`. Every event counts, at the row where it is raised. A fault of SKAB is found if an event
lies among its labelled rows.
"""

import argparse
import itertools
import json
import sys
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas

from report import print_row, print_table, rounded
from streamd.sdk import Arrival
from streamd_sensor import Sensor
from streamd_sensor.anomalies import judge, threshold_among


def daemon(table: pandas.DataFrame) -> list[int]:
    text, lookout = table.to_csv(index=False).encode(), Sensor().lookout(64 << 20)
    subject = lookout.subject()
    found = lookout.look([Arrival(subject, [text], 0, 0, are_messages=False)])
    lookout.forget(subject)
    return [text.count(b"\n", 0, finding.offset) - 1 for _, finding in found]


def command(table: pandas.DataFrame) -> list[int]:
    channels = table.columns[1:]
    judged = (judge(table[name], threshold=threshold_among(len(channels))) for name in channels)
    return [int(row) for verdicts in judged for row in verdicts["index"][verdicts["event"]]]


def nab(checkout: Path) -> None:
    # NAB's runner needs an old pandas, and leaves all the scoring to this class.
    sys.path.insert(0, str(checkout))
    from nab.sweeper import Sweeper

    costs = json.loads((checkout / "config/profiles.json").read_text())["standard"]["CostMatrix"]
    labels = json.loads((checkout / "labels/combined_windows.json").read_text())
    print_table(["NAB", "Standard profile", "False alarms"])
    for events_in in daemon, command:
        sweeper, points = Sweeper(costMatrix=costs), []
        for name, windows in labels.items():
            series = pandas.read_csv(checkout / "data" / name)
            scores = np.zeros(len(series))
            scores[events_in(series)] = 1
            times = list(map(datetime.fromisoformat, series["timestamp"]))
            limits = [tuple(map(datetime.fromisoformat, window)) for window in windows]
            points += sweeper.calcSweepScore(times, scores.tolist(), limits, name)
        null, every_event, _ = sweeper.calcScoreByThreshold(points)
        perfect = costs["tpWeight"] * sum(map(len, labels.values()))
        score = 100 * (every_event.score - null.score) / (perfect - null.score)
        print_row(events_in.__name__, f"{score:.1f}", every_event.fp)


def skab(checkout: Path) -> None:
    print_table(["SKAB", "Part", "Faults found", "Events before any fault"])
    for events_in, part in itertools.product(
        [daemon, command], ["valve1", "valve2", "other", "anomaly-free"]
    ):
        found = faults = early = 0
        for path in (checkout / "data" / part).glob("*.csv"):
            table = pandas.read_csv(path, sep=";")
            faulty = set(np.flatnonzero(table.get("anomaly", [])).tolist())
            events = events_in(table.drop(columns=["anomaly", "changepoint"], errors="ignore"))
            found, faults = found + any(row in faulty for row in events), faults + bool(faulty)
            early += sum(row < min(faulty, default=len(table)) for row in events)
        print_row(events_in.__name__, part, f"{found} of {faults}", early)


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
    parser.add_argument("--skab", type=Path, help="a checkout of waico/SKAB")
    arguments = parser.parse_args()
    if not (arguments.nab / "nab/sweeper.py").is_file():
        parser.error(f"{arguments.nab} is not a checkout of numenta/NAB")
    nab(arguments.nab)
    if arguments.skab:
        skab(arguments.skab)
    steady_noise()


if __name__ == "__main__":
    main()
