"""Posts to a webhook's URL. The URL is a secret, so no error's own words and no answer's body leave here."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from http import HTTPStatus

from mulligan.activities.control.webhooks import Endpoint
from mulligan.activities.node.options import Secret
from mulligan.engine.reports.retry_after import seconds_to_wait
from mulligan.engine.reports.webhook_backlog import Reply

_ANSWER_SECONDS = 10.0

# httpx logs each request's URL at INFO.
logging.getLogger("httpx2").setLevel(logging.WARNING)


@cache
def _ssl_context() -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()


def endpoints(urls: Callable[[], Mapping[str, Secret]]) -> Callable[[str], Endpoint | None]:
    return lambda webhook: partial(_post, url) if (url := urls().get(webhook)) else None


async def _post(secret: Secret, body: dict[str, object]) -> Reply:
    # Most pools have no webhook, and the embedded stack would load this at every start.
    import httpx2

    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            url = (await asyncio.to_thread(secret.read)).strip()
            async with (
                httpx2.AsyncClient(verify=_ssl_context(), follow_redirects=False, timeout=None) as http,
                http.stream("POST", url, json=body) as response,
            ):
                status, headers = response.status_code, response.headers
    except TimeoutError:
        return Reply(problem=f"it gave no answer in {_ANSWER_SECONDS:g} s.")
    except Exception as error:
        return Reply(problem=f"its URL could not be read or reached ({type(error).__name__}).")
    if 300 <= status < 400:
        return Reply(problem=f"it answered {status}, and a redirect is not followed. Give the final URL.")
    if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        wait = seconds_to_wait(headers.get("Retry-After", ""), headers.get("Date", ""), time.time())
        return Reply(
            problem=f"it answered {status}{f', and is left alone for {wait:.0f} s' if wait else ''}.",
            retry_after=wait,
            is_rate_limited=status == HTTPStatus.TOO_MANY_REQUESTS,
        )
    return Reply(problem=None if 200 <= status < 300 else f"it answered {status}.")
