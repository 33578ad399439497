"""Learned memory on traces, beside the sizes as requested and a simple rule.

usage: python benchmarks/sizing.py TRACE...
"""

import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.engine.simulation.trace_replay import Row, replay

GIB = 1 << 30
SYNTHETIC = {
    "steady": lambda draw, progress: draw.gauss(4, 0.1),
    "log-normal": lambda draw, progress: draw.lognormvariate(1, 0.5),
    "heavy tail": lambda draw, progress: draw.paretovariate(2.5),
    "two kinds": lambda draw, progress: draw.gauss(12, 0.5) if draw.random() < 0.1 else draw.gauss(1, 0.1),
    "growing": lambda draw, progress: (1 + 15 * progress) * draw.gauss(1, 0.05),
    "one giant, early": lambda draw, progress: 30 if 0.01 <= progress < 0.011 else draw.gauss(2, 0.2),
}


def largest_peak(rows):
    """The largest peak so far and 128 MiB, from three samples on, doubled after an OOM."""
    peaks, held, ooms = defaultdict(list), 0, 0
    for row in rows:
        size = max(peaks[row.template]) + (128 << 20) if len(peaks[row.template]) >= 3 else row.request
        while size < row.peak:
            held, ooms, size = held + size * row.seconds, ooms + 1, size * 2
        held += size * row.seconds
        peaks[row.template].append(row.peak)
    return sum(row.peak * row.seconds for row in rows) / held, ooms / len(rows)


def figures(rows):
    whole, _ = replay(rows)
    return whole.requested_efficiency, *largest_peak(rows), whole.efficiency, whole.oom_rate


def report(title, *several):
    means = map(statistics.mean, zip(*several, strict=True))
    print(f"| {title} | " + "{:.3f} | {:.3f} / {:.3f} | {:.3f} / {:.3f} |".format(*means))


def main():
    print("| Trace | As requested | Largest peak / OOM rate | Learned / OOM rate |\n|---|---|---|---|")
    if traces := {Path(file).stem: read_trace(file).rows for file in sys.argv[1:]}:
        results = {name: figures(rows) for name, rows in traces.items()}
        for name, result in results.items():
            report(name, result)
        report("Mean", *results.values())
        report("Mean, rows reversed", *(figures(rows[::-1]) for rows in traces.values()))
        report(
            "Mean, rows shuffled",
            *(figures(random.Random(0).sample(rows, len(rows))) for rows in traces.values()),
        )
    for name, peak in SYNTHETIC.items():
        draw = random.Random(name)
        rows = [
            Row(name, 32 * GIB, int(peak(draw, number / 1000) * GIB), draw.uniform(60, 600))
            for number in range(1000)
        ]
        report(f"Synthetic: {name}", figures(rows))


if __name__ == "__main__":
    main()
