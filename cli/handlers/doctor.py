"""`mulligan doctor`."""

from mulligan.cli.render.terminal import print_json, say
from mulligan.client.internal.views.checkup import check_fleet


async def doctor(pool: str, *, as_json: bool) -> int:
    findings = []
    async for each in check_fleet(pool):
        findings.append(each)
        if not as_json:
            say(f"{each.status:<8} {each.check:<18} {each.message}")
        if each.fix and not as_json:
            say(f"{'':<27} Fix: {each.fix}")
    if as_json:
        print_json({"checks": findings})
    return int(any(each.status == "failed" for each in findings))
