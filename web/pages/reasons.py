"""Why a job waits, for any page."""

from mulligan.client import Explanation
from mulligan.web.site import Page

# Each is a query of the pool, which answers one at a time.
_FRESH_SECONDS = 4.0


async def why_it_waits(page: Page, job_id: str) -> Explanation | None:
    return (await page.want(("why", job_id), lambda client: client.why(job_id), _FRESH_SECONDS)).value
