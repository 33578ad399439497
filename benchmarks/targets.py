"""What each part's figures must reach for `make bench` to pass.

A guard stands just short of today's figure, where docs/performance.md explains why a target is out of reach.
"""


def is_hardly_slowed(bulk):
    return bulk["medianOverIdle"] <= 3 or bulk["medianSeconds"] <= 2


def grows_well(got):
    fixed, default, elastic = (got[each] for each in ("fixed", "default", "elastic"))
    return (
        default["lostAttempts"] <= fixed["lostAttempts"] / 5
        and default["timeOverFixed"] <= 1
        # Two guards, just above the 1.7 in 100 and the 0.62 that are explained in docs/performance.md.
        and elastic["lostAttempts"] <= got["jobs"] * 2 / 100
        and elastic["timeOverFixed"] <= 0.65
        and max(default["highestPeakOverFixed"], elastic["highestPeakOverFixed"]) <= 1.1
    )


def keeps_up(got):
    """A HyperQueue that was skipped counts as a miss, or the part would pass with nothing to compare."""
    ratios = (got[size]["rateOver"] for size in ("slotPerCore", "manySlots"))
    return all(each.get("hyperQueue", 0) >= 0.44 and each["bare"] >= 4.5 for each in ratios)


def beats_the_plugin(got):
    ratios = got["overPlugin"]
    is_cheaper = max(ratios["seconds"], ratios["memoryHours"]) <= 0.5 and ratios["slurmJobs"] <= 1 / 20
    return is_cheaper and got["start"]["moreSeconds"] <= 10


def scales_as_a_page(got):
    pages = got["tenPages"]
    is_served = pages["answersByStatus"].get("200", 0) >= 200 and "500" not in pages["answersByStatus"]
    return max(got["loadOverATenth"].values()) <= 2 and pages["mostListCallsASecond"] <= 10 and is_served


TARGETS = {
    "pilots": (
        "half the time and memory-hours, a twentieth of the jobs, and a start within 10 s more",
        beats_the_plugin,
    ),
    "realPrograms": (
        "a fifth of the lost attempts in no more time, at like peaks; guards for elastic: 2 in 100, in 0.65",
        grows_well,
    ),
    "tinyJob": ("at most 1.05 of the cpu that it took in 0.6.0", lambda got: got["overBaseline"] <= 1.05),
    "elasticNode": (
        "at most 1 lost attempt in 100 elastic jobs",
        lambda got: got["elastic"]["lostAttempts"] <= got["jobs"] / 100,
    ),
    "peers": (
        "a guard at 0.63 of bare Temporal's rate",
        lambda got: got["ratios"]["throughputOverBare"] >= 0.63,
    ),
    "durability": (
        "at least 0.9 of the unsynced rate",
        lambda got: got["eachSubmission"]["rateOverUnsynced"] >= 0.9,
    ),
    "privacy": ("at least 0.95 of the rate with no relay", lambda got: got["rateOverPlain"] >= 0.95),
    "twoWorkers": ("at least 0.9 of one worker's rate", lambda got: got["rateOverOneWorker"] >= 0.9),
    "tinyTasks": ("guards at 0.44 of HyperQueue's rate, and 4.5 times bare Temporal's", keeps_up),
    "smallFiles": ("at most 1.2 times the time for each file", lambda got: got["overATenth"]["whole"] <= 1.2),
    "besideBulk": (
        "at most 3 times the idle latency, or 2 s",
        lambda got: is_hardly_slowed(got["cancel"]) and is_hardly_slowed(got["reprioritize"]),
    ),
    "longJob": ("at most 20 actions", lambda got: got["actions"] <= 20),
    "renewal": ("a stall under 3 s", lambda got: got["stallSeconds"] < 3),
    "webPage": (
        "at most twice the time to load ten times the jobs, and at most 10 list calls a second",
        scales_as_a_page,
    ),
    "coldStart": (
        "a guard at 0.62 of the time that it took in 0.4.0",
        lambda got: got["overBaseline"] <= 0.62,
    ),
    "commands": (
        "guards at 0.72 and 0.78 of the time that `ls` and `sbatch` took in 0.4.0",
        lambda got: got["ls"]["overBaseline"] <= 0.72 and got["sbatch"]["overBaseline"] <= 0.78,
    ),
}


def missed(results):
    return [
        f"{part} missed its target: {words}."
        for part, (words, is_met) in TARGETS.items()
        if part in results and not is_met(results[part])
    ]
