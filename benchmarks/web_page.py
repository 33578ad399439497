"""The web page in Chromium, on a pool of 10,000 jobs beside one of a tenth as many. It needs `chromium`."""

import asyncio
import json
import shutil
import subprocess
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from dataclasses import replace
from itertools import pairwise
from statistics import median

import rigs
from playwright.async_api import async_playwright
from rigs import TRUE, timed

from mulligan.client import Job

ROUNDS, OPEN_SECONDS = 7, 60
LIST_CALLS = ("ListWorkflowExecutions", "CountWorkflowExecutions")
STEP = """
case $MULLIGAN_JOB_ID in *3) echo diverged >&2; exit 1;; esac
echo '{"loss": '$$'}' > "$MULLIGAN_RESULT_FILE"
"""
# Playwright's own waits look only every half second.
UNTIL_READ = """async () => {
    while (document.getElementById("reading")) await new Promise((go) => setTimeout(go, 10));
}"""


async def fill(rig, thousands):
    """Of each 1,000 jobs, 100 are a sweep, 100 a set, 50 failed and 100 wait. All are real, and unpacked."""
    client, hundreds = rig.clients["default"], thousands * 100
    step = Job(STEP, name="step", memory="64Mi")
    rig.sweep = await client.submit(replace(step, matrix={"depth": range(10), "seed": range(hundreds // 10)}))
    await client.wait(rig.sweep)
    await client.wait_many(await client.submit_many([replace(step, job_set_id="steps")] * hundreds))
    await client.wait_many(await client.submit_many([Job("exit 1", memory="64Mi")] * (hundreds // 2)))
    for _ in range(thousands):
        await rig.run(646)
    await client.submit_many([Job("exec sleep 7200", name="long", cpu=rigs.SLOTS // 4, memory="64Mi")] * 4)
    rig.waiting = await client.submit_many([TRUE] * hundreds)
    await rig.until_quiet()


@asynccontextmanager
async def browser_of(rig, browser):
    """A new `mulligan web` that has read nothing but an unknown job, so its code is loaded."""
    server = await asyncio.create_subprocess_exec(
        rigs.PROGRAM, "web", "--json", env=rig.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    try:
        site, _, token = json.loads(await server.stdout.readuntil(b"}"))["url"].partition("/?")
        async with await browser.new_context(base_url=site) as context:
            page = await context.new_page()
            await page.goto(f"/jobs/unknown?{token}")
            await page.goto("about:blank")
            yield context
    finally:
        server.terminate()
        await server.wait()


async def load_times(rig, browser):
    """Until the load event, with the rows there. A sweep goes on to read the rest, to sort and group it."""
    seconds = {}
    async with browser_of(rig, browser) as context:
        [page] = context.pages
        for name, path in {"first": "/", "sweep": f"/jobs/{rig.sweep}", "set": "/set?id=steps"}.items():
            began = time.perf_counter()
            seconds[name] = await timed(page.goto(path))
            assert await page.locator("tbody tr").count() >= (25 if name == "first" else 50)
            if name != "first":
                await page.evaluate(UNTIL_READ)
                seconds[f"{name}UntilSortable"] = time.perf_counter() - began
                seconds[f"{name}Sorted"] = await timed(
                    page.goto(f"{path}{'&' if '?' in path else '?'}sort=loss")
                )
                assert await page.locator("tbody tr").count() == 50
            await page.goto("about:blank")
            await rig.until_quiet()
    return seconds


async def ten_pages(rig, browser):
    """Ten views, opened at once. The server does the counting, so the control worker's calls count too."""
    paths = ["/", "/jobs", "/jobs?state=Failed", "/jobs?state=Waiting&page=2", "/fleet", "/savings"]
    paths += [
        f"/jobs/{rig.sweep}?sort=loss",
        "/set?id=steps",
        f"/jobs/{rig.sweep}.7",
        f"/jobs/{rig.waiting[-1]}",
    ]
    async with browser_of(rig, browser) as context:
        pages, totals, statuses = [await context.new_page() for _ in paths], [], Counter()
        context.on("response", lambda response: statuses.update([str(response.status)]))
        opening = asyncio.gather(*(page.goto(path) for page, path in zip(pages, paths, strict=True)))
        # The server adds to its counters once a second. Looks this close together see each step alone.
        while not totals or time.monotonic() < totals[0][0] + OPEN_SECONDS:
            counts = await asyncio.to_thread(rig.server_counts, "service_requests")
            totals.append((time.monotonic(), sum(counts[each] for each in LIST_CALLS)))
            await asyncio.sleep(0.25)
        await opening
    steps = [after - before for (_, before), (_, after) in pairwise(totals) if after > before]
    return {
        "answersByStatus": dict(statuses),
        "listCallsASecond": (totals[-1][1] - totals[0][1]) / (totals[-1][0] - totals[0][0]),
        "mostListCallsASecond": max(steps),
    }


@asynccontextmanager
async def pool_of(thousands):
    async with rigs.mulligan() as rig:
        client = rig.clients["default"]
        try:
            await fill(rig, thousands)
            yield rig
        finally:
            long_jobs = [each.id for each in await client.list_jobs(name="long", brief=True)]
            await asyncio.gather(*map(client.cancel, long_jobs))
            await client.wait_many(long_jobs)


async def measure():
    async with pool_of(1) as small, pool_of(10) as large:
        return await compare(small, large)


async def compare(small, large):
    samples = defaultdict(lambda: defaultdict(list))
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        for _ in range(ROUNDS):
            for thousands, rig in {1: small, 10: large}.items():
                for name, seconds in (await load_times(rig, browser)).items():
                    samples[name][thousands].append(seconds)
        open_pages = await ten_pages(large, browser)
    seconds = {
        name: {f"{size}000": median(each) for size, each in by.items()} for name, by in samples.items()
    }
    ratios = {name: each["10000"] / each["1000"] for name, each in seconds.items()}
    return {
        "seconds": seconds,
        "loadOverATenth": {name: each for name, each in ratios.items() if "Until" not in name},
        "untilSortableOverATenth": {name: each for name, each in ratios.items() if "Until" in name},
        "tenPages": open_pages,
    }
