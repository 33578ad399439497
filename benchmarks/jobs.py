"""Whole jobs, on real servers.

usage: python benchmarks/jobs.py [--json FILE] [--chart FILE] [PART...]
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

import cold_start
import costs
import durability
import elastic
import failures
import peers
import pilots
import pipeline
import privacy
import production
import real_programs
import renewal
import scale
import targets
import tiny_job
import tiny_tasks
import transfers
import web_page

PARTS = {
    "peers": peers.measure,
    "tinyTasks": tiny_tasks.measure,
    "durability": durability.measure,
    "privacy": privacy.measure,
    "twoWorkers": production.two_workers,
    "besideBulk": production.beside_bulk,
    "longJob": costs.long_job,
    "renewal": renewal.measure,
    "coldStart": cold_start.measure,
    "commands": cold_start.commands,
    "transfers": transfers.measure,
    "smallFiles": transfers.small_files,
    "realPrograms": real_programs.measure,
    "tinyJob": tiny_job.measure,
    "elasticNode": elastic.on_one_node,
    "elasticHistory": elastic.history,
    "snakemake": pipeline.measure,
    "pilots": pilots.measure,
    "massFailure": failures.measure,
    "manyJobs": scale.many_jobs,
    "signalRate": scale.signal_rate,
    "sideBySide": scale.side_by_side,
    "costs": costs.per_job,
    "idle": costs.idle,
    "webPage": web_page.measure,
    "largeArray": scale.large_array,
}
CHARTED = {
    "jobsSeconds": f"{peers.JOBS} jobs",
    "oneJobSeconds": "One job, idle",
    "arraySeconds": f"An array of {peers.INDICES:,}",
}
LABELS = {"mulligan": "Mulligan", "bare": "Bare Temporal", "hyperQueue": "HyperQueue", "slurm": "Slurm"}


def show(name, value):
    if isinstance(value, dict):
        for key, each in value.items():
            show(f"{name}.{key}", each)
    elif not isinstance(value, list):
        print(f"{name:<72} {f'{value:.4g}' if isinstance(value, float) else value}", flush=True)


def chart(figures, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.6), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, len(CHARTED)), CHARTED.items(), strict=True):
        found = {label: figures[name][key] for name, label in LABELS.items() if key in figures[name]}
        bars = axes.barh(
            list(found),
            list(found.values()),
            color=["#444ce7" if each == "Mulligan" else "#98a2b3" for each in found],
        )
        axes.bar_label(bars, fmt="%.3g s", padding=3)
        axes.set(title=title, xlim=(0, max(found.values()) * 1.3), ylim=(len(LABELS) - 0.5, -0.5), xticks=[])
        axes.spines[:].set_visible(False)
    figure.savefig(path)


def part_named(name):
    if name not in PARTS:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(PARTS)}")
    return name


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--json", type=Path)
    parser.add_argument("--chart", type=Path)
    parser.add_argument("parts", nargs="*", type=part_named, metavar="PART")
    options, results = parser.parse_args(), {}
    for part in options.parts or PARTS:
        show(part, results.setdefault(part, asyncio.run(PARTS[part]())))
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
    if options.chart and "peers" in results:
        chart(results["peers"], options.chart)
    if missed := targets.missed(results):
        sys.exit("\n".join(missed))


if __name__ == "__main__":
    main()
