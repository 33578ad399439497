"""Traces as a first run: with unlimited room, and on half the nodes that their requests needed.

usage: python benchmarks/first_run.py [--ramps TRACE] TRACE...
"""

import argparse
import heapq
import math
import random
import statistics
from collections import defaultdict
from itertools import accumulate
from pathlib import Path

from mulligan.client.internal.traces.trace_files import read_trace
from mulligan.engine.simulation.finite_replay import POLICIES, replay_on_nodes
from mulligan.engine.simulation.first_run import first_run
from mulligan.engine.simulation.trace_replay import replay

NODE_MEMORY = 128 << 30


def largest_peak(rows):
    """The largest peak of the ended jobs and 128 MiB, from three of them on, doubled after an OOM."""
    ended, peaks, held, ooms = [], defaultdict(list), 0, 0
    for row in sorted(rows, key=lambda row: row.start):
        while ended and ended[0][0] <= row.start:
            _, template, peak = heapq.heappop(ended)
            peaks[template].append(peak)
        size = max(peaks[row.template]) + (128 << 20) if len(peaks[row.template]) >= 3 else row.request
        attempts = max(math.ceil(math.log2(row.peak / size)), 0) + 1
        held, ooms = held + size * (2**attempts - 1) * row.seconds, ooms + attempts - 1
        heapq.heappush(ended, (row.start + attempts * row.seconds, row.template, row.peak))
    return sum(row.peak * row.seconds for row in rows) / held, ooms / len(rows)


def with_unlimited_room(rows):
    first = first_run(rows)
    requested = replay(rows)[0].requested_efficiency
    return (
        requested,
        *largest_peak(rows),
        first.learned.efficiency,
        first.learned.oom_rate,
        first.elastic.efficiency,
    )


def on_half_the_nodes(rows, ramps):
    """Each row without a ramp borrows one at random."""
    draw = random.Random(0)
    rows = [row._replace(ramp=row.ramp or (draw.choice(ramps) if ramps else ())) for row in rows]
    changes = sorted(
        each for row in rows for each in ((row.start, row.request), (row.start + row.seconds, -row.request))
    )
    nodes = max(math.ceil(max(accumulate(change for _, change in changes)) / NODE_MEMORY) // 2, 1)
    requested, *others = (replay_on_nodes(rows, nodes, NODE_MEMORY, policy) for policy in POLICIES.values())
    assert not any(each.failed for each in (requested, *others))
    return nodes, *(
        figure for each in others for figure in (each.total_seconds / requested.total_seconds, each.stop_rate)
    )


def print_table(headings, form, rows):
    print(f"| Trace | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    for name, figures in (rows | {"Mean": map(statistics.mean, zip(*rows.values(), strict=True))}).items():
        print(f"| {name} | {form.format(*figures)} |")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--ramps")
    parser.add_argument("traces", nargs="+")
    options = parser.parse_args()
    traces = {Path(file).stem: read_trace(file).rows for file in options.traces}
    ramps = [row.ramp for row in read_trace(options.ramps).rows if row.ramp] if options.ramps else []
    print_table(
        ["As requested", "Largest peak / OOM rate", "Learned / OOM rate", "Elastic"],
        "{:.3f} | {:.3f} / {:.3f} | {:.3f} / {:.3f} | {:.3f}",
        {name: with_unlimited_room(rows) for name, rows in traces.items()},
    )
    print()
    print_table(
        ["Nodes", "Learned: time / stops a job", "Elastic: time / stops a job"],
        "{:.3g} | {:.2f} / {:.3f} | {:.2f} / {:.3f}",
        {name: on_half_the_nodes(rows, ramps) for name, rows in traces.items()},
    )


if __name__ == "__main__":
    main()
