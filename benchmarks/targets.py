"""What each part's figures must reach for `make bench` to pass."""


def is_hardly_slowed(bulk):
    return bulk["medianOverIdle"] <= 3 or bulk["medianSeconds"] <= 2


def grows_well(got):
    fixed, default, elastic = (got[each] for each in ("fixed", "default", "elastic"))
    return (
        default["lostAttempts"] <= fixed["lostAttempts"] / 5
        and default["timeOverFixed"] <= 1
        and elastic["lostAttempts"] <= got["jobs"] / 100
        and elastic["timeOverFixed"] <= 0.6
        and max(default["highestPeakOverFixed"], elastic["highestPeakOverFixed"]) <= 1.1
    )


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
        "a fifth of the lost attempts in no more time, or if elastic 1 in 100 in 0.6 of it, at like peaks",
        grows_well,
    ),
    "tinyJob": ("at most 1.05 of the cpu that it took in 0.6.0", lambda got: got["overBaseline"] <= 1.05),
    "elasticNode": (
        "at most 1 lost attempt in 100 elastic jobs",
        lambda got: got["elastic"]["lostAttempts"] <= got["jobs"] / 100,
    ),
    "peers": ("at least 0.8 of bare Temporal's rate", lambda got: got["ratios"]["throughputOverBare"] >= 0.8),
    "durability": (
        "at least 0.9 of the unsynced rate",
        lambda got: got["eachSubmission"]["rateOverUnsynced"] >= 0.9,
    ),
    "privacy": ("at least 0.95 of the rate with no relay", lambda got: got["rateOverPlain"] >= 0.95),
    "twoWorkers": ("at least 0.9 of one worker's rate", lambda got: got["rateOverOneWorker"] >= 0.9),
    "autoPack": ("at least 10 times bare Temporal's rate", lambda got: got["rateOverBare"] >= 10),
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
    "coldStart": ("at most 3 times the server alone", lambda got: got["runOverServer"] <= 3),
}


def missed(results):
    return [
        f"{part} missed its target: {words}."
        for part, (words, is_met) in TARGETS.items()
        if part in results and not is_met(results[part])
    ]
