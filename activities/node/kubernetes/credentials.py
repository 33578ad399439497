"""Finds the cluster, and proves who we are to it."""

import asyncio
import json
import os
import subprocess
from collections.abc import AsyncGenerator
from pathlib import Path
from urllib.parse import urlsplit

import httpx2
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config.client_adapter import ConnectionParams
from lightkube.config.kubeconfig import DEFAULT_KUBECONFIG, SERVICE_ACCOUNT
from lightkube.config.models import UserExec
from ruamel.yaml import YAML

from mulligan.activities.current_folder import full_path
from mulligan.activities.node.kubernetes.options import ClusterOptions
from mulligan.engine.errors import InputError
from mulligan.engine.spec.pod import Json

_PLUGIN_SECONDS = 60
_KINDS = ("cluster", "context", "user")
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


def open_connection(options: ClusterOptions) -> tuple[httpx2.AsyncClient, tuple[str, ...]]:
    """Make a client for the API server. Return it with the namespaces that pods may go to."""
    named = str(options.kubeconfig or os.environ.get("KUBECONFIG", ""))
    is_inside = not named and "KUBERNETES_SERVICE_HOST" in os.environ
    if is_inside and not options.namespaces:
        raise InputError("inside a cluster, give --namespace. In the agent's own, a job could mount its key.")
    source = "the pod's service account" if is_inside else named or DEFAULT_KUBECONFIG
    try:
        found = KubeConfig.from_service_account(SERVICE_ACCOUNT) if is_inside else _merged(source)
        config = found.get(options.context)
        assert config
        return _client(config), options.namespaces or (config.namespace,)
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise InputError(f"cannot use {source}: {cause}. Check that kubectl works with it.") from None


def _merged(paths: str) -> KubeConfig:
    """Merge kubeconfigs as kubectl does: the first to give a name wins, and paths start from their file."""
    files = [full_path(Path(each).expanduser()) for each in paths.split(os.pathsep) if each]
    whole: Json = {f"{kind}s": [] for kind in _KINDS}
    for file in reversed([each for each in files if each.exists()] or files):
        config = YAML(typ="safe").load(file) or {}
        whole["current-context"] = config.get("current-context") or whole.get("current-context")
        for kind in _KINDS:
            for entry in config.get(f"{kind}s") or ():
                fields = entry[kind]
                fields |= {name: str(file.parent / fields[name]) for name in _PATHS if fields.get(name)}
                if "/" in (plugin := fields.get("exec") or {}).get("command", ""):
                    plugin["command"] = str(file.parent / plugin["command"])
                whole[f"{kind}s"].append(entry)
    return KubeConfig.from_dict(whole)


def _client(config: SingleConfig) -> httpx2.AsyncClient:
    if not config.user:
        raise ConfigError(f"context {config.context_name} has no user")
    is_local = urlsplit(config.cluster.server).hostname in ("localhost", "127.0.0.1", "::1")
    settings = ConnectionParams(trust_env=not is_local).httpx_params(config)
    if plugin := config.user.exec:
        settings["auth"] = _Plugin(plugin)
    # Each container's log holds a connection.
    return httpx2.AsyncClient(**settings, limits=httpx2.Limits(max_connections=None))


class _Plugin(httpx2.Auth):
    """Authentication by an exec plugin. lightkube's knows no `v1`, and tells the plugin no version."""

    def __init__(self, plugin: UserExec) -> None:
        self._plugin = plugin
        self._token: str | None = None
        self._renewing = asyncio.Lock()

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if tried := self._token:
            request.headers["Authorization"] = f"Bearer {tried}"
            if (yield request).status_code != 401:
                return
        async with self._renewing:
            if self._token == tried:
                self._token = await self._new_token()
        request.headers["Authorization"] = f"Bearer {self._token}"
        yield request

    async def _new_token(self) -> str:
        plugin = self._plugin
        wanted = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
        env = (
            os.environ
            | {each.name: each.value for each in plugin.env or ()}
            | {"KUBERNETES_EXEC_INFO": json.dumps(wanted)}
        )
        try:
            done = await asyncio.to_thread(
                subprocess.run,
                [plugin.command, *(plugin.args or ())],
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PLUGIN_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ConfigError(
                f"the credential plugin did not run: {error}. {plugin.installHint or ''}".strip()
            ) from None
        try:
            return str(json.loads(done.stdout)["status"]["token"])
        except (ValueError, KeyError, TypeError):
            said = done.stderr.decode(errors="replace").strip()[-500:]
            raise ConfigError(
                f"the credential plugin {plugin.command} gave no token. {said}".strip()
            ) from None
