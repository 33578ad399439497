"""What all pages share: the connection, the readings, and how a page says that those are late."""

import secrets
from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple, TypeVar

from aiohttp import web

from mulligan.client import (
    ArrayRecord,
    Client,
    InputError,
    JobRecord,
    Listing,
    MulliganError,
    UnavailableError,
    this_person,
)
from mulligan.engine.job.people import user_of
from mulligan.web.readings import FRESH_SECONDS, OVERDUE_SECONDS, Reading, Readings
from mulligan.web.rendering import render

T = TypeVar("T")

# Of the ten a second that a production server allows.
_LIST_RATE = 8
_PATIENCE_IF_NEEDED, _PATIENCE_IF_WANTED = 8.0, 1.5
_POLL_SECONDS, _POLL_SECONDS_IF_LOADING = 2.0, 0.5
_MOST_NOTICES = 50
# For what cannot change.
SETTLED_SECONDS = 300.0
_NO_ANSWER = "Temporal, the control worker or a node is slow, or is down."


class PageNotice(NamedTuple):
    """What came of an action."""

    text: str
    is_error: bool = False


class Site:
    def __init__(self, pool: str, temporal: str | None) -> None:
        self.pool, self.user, self.readings = pool, user_of(this_person()), Readings()
        self._temporal = temporal
        self._client: Client | None = None
        self._notices: dict[str, PageNotice] = {}

    async def call(self, use: Callable[[Client], Awaitable[T]]) -> T:
        client = self._client or await self._connect()
        try:
            return await use(client)
        except UnavailableError:
            # A stack that was started again may have another port.
            await self._connect()
            raise

    def is_mine(self, job: Listing) -> bool:
        return user_of(job.submitted_by) == self.user

    def leave_notice(self, notice: PageNotice) -> str:
        """Keep a notice under a key, since a text in the address could be anyone's."""
        if len(self._notices) >= _MOST_NOTICES:
            del self._notices[next(iter(self._notices))]
        self._notices[key := secrets.token_hex(8)] = notice
        return key

    def take_notice(self, key: str) -> PageNotice | None:
        return self._notices.pop(key, None)

    async def _connect(self) -> Client:
        client = await Client.connect(pool=self.pool, address=self._temporal, list_rate=_LIST_RATE)
        if not self._client or _address_of(client) != _address_of(self._client):
            self._client = client
        return self._client


def _address_of(client: Client) -> str:
    return client.temporal.service_client.config.target_host


SITE = web.AppKey("site", Site)


class Page:
    """One answer to a browser, while it is being read."""

    def __init__(self, request: web.Request) -> None:
        self.request, self.site, self.query = request, request.app[SITE], request.query
        self.is_loading = False
        self._outage: str | None = None
        self._as_of: float | None = None

    async def need(
        self, question: Hashable, read: Callable[[Client], Awaitable[T]], fresh: float = FRESH_SECONDS
    ) -> T:
        """Read what the page cannot do without. In an outage, return the last answer if there is one."""
        patience = _PATIENCE_IF_NEEDED if self.site.readings.latest(question) is None else OVERDUE_SECONDS
        reading = await self.want(question, read, fresh, patience)
        if reading.error and not isinstance(reading.error, UnavailableError):
            raise reading.error
        if reading.value is None:
            raise reading.error or UnavailableError(_NO_ANSWER)
        return reading.value

    async def want(
        self,
        question: Hashable,
        read: Callable[[Client], Awaitable[T]],
        fresh: float = FRESH_SECONDS,
        patience: float = _PATIENCE_IF_WANTED,
        *,
        is_central: bool = False,
    ) -> Reading[T]:
        """Read a part that may follow later. The page says if it is stale, or is central and has failed."""
        reading = await self.site.readings.get(
            question, lambda: self.site.call(read), fresh=fresh, patience=patience
        )
        self.is_loading |= reading.value is None and not reading.error
        if reading.is_stale or (is_central and isinstance(reading.error, UnavailableError)):
            self._outage = str(reading.error) if reading.error else self._outage or _NO_ANSWER
            self._as_of = min(filter(None, (self._as_of, reading.read_at)), default=None)
        return reading

    async def ui_url(self, record: JobRecord | ArrayRecord) -> str | None:
        """Find a job's page in Temporal's UI, if that has an address."""
        question = ("ui", record.id, record.state)
        return (await self.want(question, lambda client: client.ui_url(record.id), 30)).value

    def number(self, name: str, default: int, least: int, most: int) -> int:
        """Read a number from the address, and bring it within bounds."""
        try:
            return min(max(int(self.query.get(name, default)), least), most)
        except ValueError:
            raise InputError(f"In this address, {name} is not a whole number.") from None

    def render(self, template: str, status: int = 200, /, **values: object) -> web.Response:
        is_quick = self.is_loading and not self._outage
        return render(
            template,
            status,
            site=self.site,
            url=self.request.rel_url.without_query_params("notice"),
            notice=self.site.take_notice(self.query.get("notice", "")),
            outage=self._outage,
            as_of=self._as_of,
            poll_seconds=_POLL_SECONDS_IF_LOADING if is_quick else _POLL_SECONDS,
            **values,
        )

    def explain(self, status: int, title: str, cause: MulliganError | str, advice: str = "") -> web.Response:
        return self.render("problem.html", status, title=title, text=str(cause), advice=advice)
