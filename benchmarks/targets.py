"""What each part's figures must reach for `make bench` to pass."""


def is_hardly_slowed(bulk):
    return bulk["medianOverIdle"] <= 3 or bulk["medianSeconds"] <= 2


TARGETS = {
    "peers": ("at least 0.8 of bare Temporal's rate", lambda got: got["ratios"]["throughputOverBare"] >= 0.8),
    "durability": (
        "at least 0.9 of the unsynced rate",
        lambda got: got["eachSubmission"]["rateOverUnsynced"] >= 0.9,
    ),
    "twoWorkers": ("at least 0.9 of one worker's rate", lambda got: got["rateOverOneWorker"] >= 0.9),
    "autoPack": ("at least 10 times bare Temporal's rate", lambda got: got["rateOverBare"] >= 10),
    "besideBulk": (
        "at most 3 times the idle latency, or 2 s",
        lambda got: is_hardly_slowed(got["cancel"]) and is_hardly_slowed(got["reprioritize"]),
    ),
    "longJob": ("at most 20 actions", lambda got: got["actions"] <= 20),
    "renewal": ("a stall under 3 s", lambda got: got["stallSeconds"] < 3),
    "coldStart": ("at most 3 times the server alone", lambda got: got["runOverServer"] <= 3),
}


def missed(results):
    return [
        f"{part} missed its target: {words}."
        for part, (words, is_met) in TARGETS.items()
        if part in results and not is_met(results[part])
    ]
