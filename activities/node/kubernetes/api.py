"""The few calls that we make to an API server, as plain JSON.

lightkube's own client drops fields that it does not know, and can neither resume a log nor time a watch out.
"""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httpx2
from lightkube import ConfigError

from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.spec.pod import Json

NODES = "/api/v1/nodes"
PODS = "/api/v1/pods"
_SECONDS = 30.0
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_EVERYWHERE = ("list nodes", "watch nodes", "list pods", "watch pods")
_IN_NAMESPACES = ("create pods", "get pods", "delete pods", "get pods/log", "list events")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        """Keep the HTTP status, which is 0 if there was no answer."""
        super().__init__(message)
        self.status = status

    @property
    def is_passing(self) -> bool:
        return self.status in (0, 408, 409, 429) or self.status >= 500


def pod_path(namespace: str, name: str) -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def path_of(pod: Json) -> str:
    return pod_path(pod["metadata"]["namespace"], pod["metadata"]["name"])


class Api:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self._http = http
        self.server = str(http.base_url)

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, body: Json | None = None, *, silence: float = _SECONDS, **query: Any
    ) -> AsyncIterator[httpx2.Response]:
        query = {name: value for name, value in query.items() if value is not None}
        headers = {"Content-Type": "application/strategic-merge-patch+json"} if method == "PATCH" else None
        timeout = httpx2.Timeout(_SECONDS, read=silence)
        try:
            async with self._http.stream(
                method, path, json=body, params=query, headers=headers, timeout=timeout
            ) as response:
                if not response.is_success:
                    await response.aread()
                    raise ApiError(response.status_code, _message_in(response))
                yield response
        except (httpx2.HTTPError, ConfigError, OSError, json.JSONDecodeError) as error:
            raise ApiError(0, str(error) or type(error).__name__) from None

    async def call(self, method: str, path: str, body: Json | None = None, **query: Any) -> Json:
        async with self.stream(method, path, body, **query) as response:
            return dict(json.loads(await response.aread()))

    async def if_there(self, method: str, path: str, **query: Any) -> Json | None:
        try:
            return await self.call(method, path, **query)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def check_access(
        self, namespaces: Sequence[str], selector: str | None, *, reads_metrics: bool = False
    ) -> None:
        everywhere = [*_EVERYWHERE, "get nodes/metrics"] if reads_metrics else _EVERYWHERE
        needs = [(need, "") for need in everywhere]
        needs += [(need, each) for each in namespaces for need in _IN_NAMESPACES]
        try:
            if missing := [
                f"{need} in {namespace}" if namespace else need
                for need, namespace in needs
                if not await self._may(need, namespace)
            ]:
                raise InputError(
                    f"this account may not {', '.join(missing)}. See the roles in deploy/kubernetes."
                )
            await self.call("GET", NODES, labelSelector=selector, limit=1)
        except ApiError as error:
            if error.status == 400:
                raise InputError(f"--selector: {error}") from None
            raise UnavailableError(f"cannot use the Kubernetes API at {self.server}: {error}") from None

    async def can_resize(self, namespace: str) -> bool:
        """Whether the cluster resizes pods in place, and lets this account do so."""
        known = {each["name"] for each in (await self.call("GET", "/api/v1"))["resources"]}
        return "pods/resize" in known and await self._may("patch pods/resize", namespace)

    async def _may(self, need: str, namespace: str) -> bool:
        verb, resource, subresource, *_ = [*need.replace("/", " ").split(), ""]
        what = {"verb": verb, "resource": resource, "subresource": subresource, "namespace": namespace}
        return bool(
            (await self.call("POST", _REVIEWS, {"spec": {"resourceAttributes": what}}))["status"]["allowed"]
        )


def _message_in(response: httpx2.Response) -> str:
    try:
        return str(response.json()["message"])
    except (ValueError, KeyError, TypeError):
        return f"{response.status_code} {response.reason_phrase}"
