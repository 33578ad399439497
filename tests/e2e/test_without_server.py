"""The commands that need no server."""


def test_explain_prints_each_decision_and_what_would_follow(mulligan):
    report = mulligan.json("explain", "--memory", "1Gi", "oom", "oom")
    assert ([each["retriesLeft"] for each in report["attempts"]], report["next"]["memoryBytes"]) == (
        [19, 18],
        4 << 30,
    )
    assert "would fail (fail_default)" in mulligan("explain", "oom", "exit:75").stdout
    assert not mulligan.home.exists()


def test_explain_says_that_nothing_caps_an_elastic_job_without_a_node(mulligan):
    assert "give a Node document" in mulligan("explain", "--policy", "elastic", "oom").stderr


def test_simulate_reports_the_saving_and_draws_it(mulligan):
    (mulligan.folder / "t.csv").write_text(
        "template,requested_bytes,peak_bytes,seconds\n" + "$\\oops$,8Gi,2Gi,60\n" * 200
    )
    report = mulligan.json("simulate", "t.csv", "--plot", "t.svg")
    assert (report["jobs"], report["requestedEfficiency"], report["oomRate"]) == (200, 0.25, 0)
    assert 0.9 < report["efficiency"] < 1
    assert "$\\oops$" in (mulligan.folder / "t.svg").read_text()


def test_a_terminal_that_cannot_show_a_name_gets_its_escape(mulligan):
    policy = mulligan.file({"kind": "RetryPolicy", "name": "stürdy", "retryLimit": 1})
    assert "st\\xfcrdy" in mulligan("explain", "-f", policy, "oom", PYTHONIOENCODING="ascii").stdout
