"""The web page in Chromium, on one `mulligan up`."""

import http.client
import json
import os
import re
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote, urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from mulligan.client import BlockingClient, Job
from mulligan.client.internal.blocking import block
from support.browser import chromium
from support.program import hog, mulligan_in
from support.waiting import until

MARKUP = """<img src=x onerror="document.title='run'"><script>document.title='run'</script>"""
HARD = {"kind": "RetryPolicy", "name": "hard", "extends": "default", "growInPlace": False}
HARD["backoff"] = {"initialDelay": "100ms", "jitter": 0}
NODE = {"kind": "Node", "name": "a", "resources": {"cpu": 4, "memory": "4Gi"}}
TRAIN = """
test -e "$mended-$kind" || case $kind in nan) echo "loss is NaN at $rate" >&2; exit 1;; gone) echo no data >&2; exit 2;; esac
echo '{"loss": '$rate'}' > "$MULLIGAN_RESULT_FILE"
"""


@pytest.fixture(scope="module")
def mulligan(tmp_path_factory):
    with mulligan_in(tmp_path_factory.mktemp("web")) as program:
        up = program.start("up", "-f", program.file(NODE, HARD), until_said="Ready")
        program.ui, program.url = re.search(r"UI +(\S+).*Web page +(\S+)", up.said(), re.S).groups()
        program.site, _, program.token = program.url.partition("/?token=")
        yield program


@pytest.fixture(scope="module")
def client(mulligan):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", mulligan.env)
        patch.chdir(mulligan.folder)
        yield BlockingClient.connect()


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(mulligan, browser):
    """No test may leave the machine, break the content policy, or raise in a script."""
    faults = []
    with browser.new_context(base_url=mulligan.site) as context:
        context.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        context.on("weberror", faults.append)
        context.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        (page := context.new_page()).goto(mulligan.url)
        yield page
    assert faults == []


@pytest.fixture(autouse=True)
def no_job_is_left(mulligan, client):
    yield
    # The last test takes that stack down.
    if mulligan.started[0].poll() is None:
        for job in client.list_jobs(unfinished=True, brief=True):
            client.cancel(job.id, force=True)


def get(mulligan, path, method="GET", *, has_cookie=True, **headers):
    address = urlsplit(mulligan.site)
    if has_cookie:
        headers["Cookie"] = f"mulligan-{address.port}={mulligan.token}"
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    connection.request(method, path, headers={name.replace("_", "-"): each for name, each in headers.items()})
    return connection.getresponse()


def column(page, name):
    headings = [each.strip() for each in page.locator("#table th").all_text_contents()]
    return page.locator(f"#table td:nth-child({headings.index(name) + 1})")


def fits_a_narrow_window(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_first_page_fills_by_itself_with_mine_first_and_says_why_a_job_waits(mulligan, client, page):
    expect(page.get_by_text("No jobs yet")).to_be_visible()
    assert page.url == f"{mulligan.site}/"
    mine = client.submit(Job("sleep 600", name="mine", cpu=2))
    other = mulligan("submit", "--name", "theirs", "--cpu", "2", "--", "sleep", "600", MULLIGAN_OWNER="lab")
    expect(page.locator("#section-Running .name a")).to_have_text(["mine", "theirs"])
    sweep = client.submit(Job("true", name="later", array=2))
    expect(page.locator("#section-Waiting")).to_contain_text(re.compile("later.*lacks 1 cpu free", re.S))
    expect(page.locator("#tiles")).to_contain_text("the fleet is full")
    page.get_by_role("link", name="Waiting for a place").click()
    expect(page.locator("#jobs .name a")).to_have_text(["later"])
    page.go_back()
    assert fits_a_narrow_window(page)

    page.get_by_role("link", name="mine", exact=True).click()
    page.get_by_text("Cancel", exact=True).press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("Cancelled")
    assert (client.get(mine).state, client.wait(sweep).state) == ("Cancelled", "Succeeded")
    page.goto("/jobs?user=lab")
    expect(page.locator(".name a")).to_have_text(["theirs"])
    page.get_by_role("link", name="theirs").click()
    expect(page.locator("#summary")).to_contain_text(re.compile(r"It uses \d"))
    page.get_by_text("Cancel", exact=True).click()
    page.get_by_role("button", name="Yes").click()
    expect(page.locator(".notices")).to_contain_text("belongs to lab. Nothing was changed")
    assert client.get(other.stdout.strip()).state == "Running"


def test_a_jobs_page_has_its_attempts_and_their_curves_and_leads_to_temporal(mulligan, client, page):
    record = client.run(Job(hog(80), name="train", memory="64Mi", retry_policy="hard"))
    page.keyboard.press("/")
    page.keyboard.type(f"{record.id}\n")
    expect(page.locator("#attempt-1")).to_contain_text(re.compile(r"limit of 64Mi.*Retry.*with 128Mi", re.S))
    expect(page.locator("#panel-2 .caption")).to_contain_text(re.compile(r"peak 8\d"))
    assert (page.locator("#panel-1 .oom").count(), page.locator("#panel-2 .oom").count()) == (1, 0)
    history = page.get_by_role("link", name="History in Temporal").get_attribute("href")
    assert history == mulligan.json("ui", record.id)["url"]
    colours = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2 and fits_a_narrow_window(page)

    page.goto("/savings")
    expect(page.locator("#tiles")).to_contain_text(re.compile(r"Jobs rescued\s*1"))
    assert fits_a_narrow_window(page)
    page.goto("/fleet")
    mulligan("cordon", "a")
    expect(page.locator("#node-a")).to_contain_text("Cordoned")
    mulligan("uncordon", "a")
    assert fits_a_narrow_window(page)


def test_a_log_is_live_and_users_text_and_downloads_stay_inert(mulligan, client, page):
    script = f"""
        seq 90000; printf '\\033[31m10%%\\r99%%\\033[0m\\n'; echo "$text"
        until test -e {mulligan.folder}/go; do sleep 0.1; done
        mkdir out; echo "$text" > out/'a #?.html'; printf '\\377\\0' > out/$(printf 'b\\377'); echo later; echo "$text" >&2; exit 3
    """
    job = client.submit(
        Job(script, name=MARKUP, env={"text": MARKUP}, outputs=["out"], job_set_id=f"../{MARKUP}")
    )
    page.goto(f"/jobs/{job}")
    expect(log := page.locator("#log-text")).to_contain_text(f"90000\n99%\n{MARKUP}")
    page.get_by_text("Cancel", exact=True).click()
    page.keyboard.press("Escape")
    log.focus()
    (mulligan.folder / "go").touch()
    expect(log).to_contain_text("later")
    expect(log).to_be_focused()
    expect(page.locator("#summary")).to_contain_text(MARKUP)

    def saved(link):
        with page.expect_download() as download:
            link.click()
        return Path(download.value.path()).read_bytes()

    assert saved(page.get_by_role("link", name="Download all")).decode() == client.logs(job)
    files = page.locator("#outputs td a")
    assert [saved(files.nth(each)) for each in range(2)] == [f"{MARKUP}\n".encode(), b"\xff\0"]
    sent = get(mulligan, files.first.get_attribute("href")).headers
    assert (sent["Content-Type"], sent["X-Content-Type-Options"]) == ("application/octet-stream", "nosniff")
    assert get(mulligan, f"/jobs/{job}/output?path=../go").status == 400
    for link in (page.get_by_role("link", name="Set ../"), page.get_by_role("link", name="Overview")):
        assert page.locator("main img, main script").count() == 0
        link.click()
        expect(page.locator("main")).to_contain_text(MARKUP[:60])
    assert page.locator("main img, main script").count() == 0 and page.title() != "run"


def test_a_damaged_output_is_never_sent_as_whole(mulligan, client):
    record = client.run(
        Job(f"head -c 20000000 /dev/urandom | tee {mulligan.folder}/large > large", outputs=["large"])
    )
    path = f"/jobs/{record.id}/output?path=large"
    assert get(mulligan, path).read() == (mulligan.folder / "large").read_bytes()
    [stored] = [each for each in Path(record.outputs.store).rglob("files/*/*") if each.stat().st_size > 1e7]
    stored.unlink()
    stored.write_bytes(bytes(20_000_000))
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        get(mulligan, path).read()


def test_a_sweep_sorts_filters_and_retries_one_cause_at_addresses_that_can_be_shared(mulligan, client, page):
    rates = ["1e-3", *range(2, 21)]
    job = Job(TRAIN, name="fit", matrix={"rate": rates, "kind": ["a", "b", "c"]}, pack=20, cpu=0.5)
    large = client.submit(job)
    small = client.submit(
        Job(
            TRAIN,
            name="odd",
            env={"mended": f"{mulligan.folder}/mended"},
            matrix={"rate": [1, 2], "kind": ["ok", "nan", "gone"]},
        )
    )
    client.wait_many([large, small])

    page.goto(f"/jobs/{large}")
    expect(page.locator("#pager")).to_contain_text("Page 1 of 2")
    for order in ("ascending", "descending"):
        page.get_by_role("link", name="loss").click()
        expect(page.locator(f"th[aria-sort={order}]")).to_contain_text("loss")
    page.get_by_label("Filter the table").fill("kind=b rate < 11")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("q=kind"))
    losses = [*map(str, range(10, 1, -1)), "0.001"]
    expect(page.locator("#results h2")).to_contain_text("10 of 60 jobs")
    expect(column(page, "loss")).to_have_text(losses)
    (other := page.context.new_page()).goto(page.url)
    assert column(other, "loss").all_text_contents() == losses and fits_a_narrow_window(other)
    page.goto(f"/jobs/{large}?q=los<1")
    expect(page.locator("#problem")).to_contain_text("no column 'los'")
    assert client.ui_url(f"{large}.21").endswith(f"/{large}.pack-20")
    assert client.sweep(large).jobs == client.results(large)

    page.goto(f"/jobs/{small}")
    expect(page.locator(".causes li")).to_have_count(2)
    cause = page.locator(".causes li", has_text="loss is NaN")
    expect(cause).to_contain_text(re.compile("2 jobs.*All have kind=nan", re.S))
    for kind in ("nan", "gone"):
        (mulligan.folder / f"mended-{kind}").touch()
    cause.get_by_text("Retry these").click()
    cause.get_by_label("Memory").fill("lots")
    cause.get_by_role("button").click()
    expect(page.locator(".notices")).to_contain_text("lots")
    cause.get_by_text("Retry these").click()
    cause.get_by_role("button").click()
    expect(page.locator(".notices")).to_contain_text(f"run again: {small}.1, {small}.4.")
    expect(column(page, "state")).to_have_text(["Succeeded", "Succeeded", "Failed"] * 2)
    expect(page.locator(".causes li")).to_have_count(1)


def test_a_set_is_retried_and_cancelled_as_a_whole(client, page):
    jobs = [Job("exit 1", name="first"), Job("sleep 600", name="second", array=2)]
    failed, running = client.submit_many(Job(**vars(each) | {"job_set_id": "pair"}) for each in jobs)
    page.goto("/set?id=pair")
    expect(page.locator("#counts")).to_contain_text(re.compile(r"3 in all\s*1 failed\s*2 running"))
    for action in ("Retry all failed", "Cancel"):
        page.get_by_text(action, exact=True).click()
        page.locator("details[open] button").click()
        until(lambda: client.wait(failed), lambda record: len(record.attempts) == 2)
    assert client.wait(running).state == "Cancelled"
    expect(page.locator("#counts")).to_contain_text("2 cancelled")


def test_only_its_token_its_host_and_its_origin_get_in(mulligan, client):
    job = client.submit(Job("sleep 600"))
    path, own = f"/jobs/{job}", mulligan.site
    refused = [
        get(mulligan, path, has_cookie=False),
        get(mulligan, f"{path}?token=wrong", has_cookie=False),
        get(mulligan, f"{path}/log", has_cookie=False),
        get(mulligan, path, Host="localhost.example.invalid"),
        get(mulligan, path, Sec_Fetch_Site="same-site", Sec_Fetch_Dest="script"),
        get(mulligan, f"{path}/cancel", "POST"),
        get(mulligan, f"{path}/cancel", "POST", Origin="http://127.0.0.1:1"),
        get(mulligan, f"{path}/cancel", "POST", has_cookie=False, Origin=own),
    ]
    assert [(each.status, job.encode() in each.read()) for each in refused] == [(403, False)] * len(refused)
    assert get(mulligan, f"{path}/cancel").status == 405 and not client.get(job).state.is_final
    assert get(mulligan, f"{path}/cancel", "POST", Origin=own).status == 303
    assert client.wait(job).state == "Cancelled"
    listeners = {
        each.laddr for each in psutil.Process(mulligan.started[0].pid).net_connections() if not each.raddr
    }
    assert listeners == {("127.0.0.1", urlsplit(own).port)}


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_another_user_is_kept_out_even_with_the_token(mulligan):
    def status(user):
        command = ["curl", "--silent", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", mulligan.url]
        return subprocess.run(command, user=user, cwd="/", capture_output=True, text=True).stdout

    assert (status(0), status(65534)) == ("303", "403")


def test_temporals_ui_has_the_owner_and_the_reason_to_wait(mulligan, client, page):
    hold = client.submit(Job("sleep 600", name="hold", cpu=4))
    until(lambda: client.get(hold).state == "Running")
    first, follower = client.submit_many(
        [Job("true", name="one"), Job("true", name="two", after_any=["one"])]
    )

    def listed(query):
        said = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
        view = re.search(r"```\n(MulliganPool.*)\n```", said)[1]
        page.goto(f"{mulligan.ui}/namespaces/default/workflows?query={quote(f'{view} AND {query}')}")
        return page.locator("tbody tr")

    async def count(query):
        return (await client.temporal.count_workflows(query)).count

    def waits_for(job, what):
        until(lambda: block(count(f"WorkflowId = '{job}' AND MulliganWaitsFor = '{what}'")))

    waits_for(first, "room")
    waits_for(follower, "predecessors")
    owner = client.get(hold).submitted_by.partition("@")[0]
    rows = listed(f'MulliganOwner="{owner}" AND ExecutionStatus="Running" AND MulliganWaitsFor IS NULL')
    expect(rows).to_have_text([re.compile(hold)])
    page.goto(f"{mulligan.ui}/namespaces/default/workflows/mulligan.default.pool")
    page.get_by_role("tab", name="User Metadata").click()
    story = page.frame_locator("iframe[src*='render']").last.locator("body")
    expect(story).to_contain_text(re.compile(f"Why jobs wait.*{first}.*lacks 1 cpu free", re.S))
    client.cancel(first)
    waits_for(follower, "room")
    client.cancel(hold)
    client.wait(follower)


def test_an_unknown_job_and_an_outage_are_told_in_plain_words(mulligan, client, page):
    job = client.run(Job("true", name="before")).id
    assert "there is no job" in mulligan("web", "nothing", status=2).stderr
    assert (
        "another program has it"
        in mulligan("web", "--port", str(urlsplit(mulligan.site).port), status=2).stderr
    )
    page.goto("/jobs/nothing")
    expect(page.locator("main")).to_contain_text("It may have expired")

    web = mulligan.start("web", job, "--json", until_said="Ready")
    url = json.JSONDecoder().raw_decode(web.said())[0]["url"]
    (own := page.context.new_page()).goto(url)
    expect(own.locator("h1")).to_contain_text("before")
    mulligan("down")
    expect(own.get_by_role("alert")).to_contain_text("No answer")
    expect(own.locator("h1")).to_contain_text("before")
    expect(page.get_by_text("lost its server")).to_be_visible()
    mulligan.start("up", until_said="Ready")
    expect(own.get_by_role("alert")).not_to_contain_text("No answer")
    web.send_signal(signal.SIGINT)
    assert web.wait(30) == 0 and "Traceback" not in web.said()
