"""Credentials, roles and the watch, against the real API server."""

import asyncio
import json
import os
import shutil
import sys

import pytest

from cluster.control_plane import JOBS
from mulligan.activities.node.kubernetes import credentials
from mulligan.activities.node.kubernetes.api import NODES, Api
from mulligan.activities.node.kubernetes.informer import Informer
from mulligan.activities.node.kubernetes.options import ClusterOptions
from mulligan.engine.errors import InputError, UnavailableError

PLUGIN = """
import json, os, pathlib, sys
asked, tokens = json.loads(os.environ["KUBERNETES_EXEC_INFO"]), pathlib.Path(os.environ["TOKENS"])
first, _, rest = tokens.read_text().partition(" ")
tokens.write_text(rest)
first or sys.exit("please log in")
print(json.dumps(asked | {"status": {"token": first}}))
"""


def api_for(**options):
    return Api(credentials.open_connection(ClusterOptions(**options))[0])


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_credential_plugin_is_asked_again_only_when_its_token_is_refused(plane, tmp_path, version):
    (tokens := tmp_path / "tokens").write_text(f"expired {plane.token_of('mulligan', 'agent')}")
    plugin = {"apiVersion": f"client.authentication.k8s.io/{version}", "command": sys.executable, "args": ["-c", PLUGIN],
              "env": [{"name": "TOKENS", "value": str(tokens)}], "interactiveMode": "Never"}  # fmt: skip
    api = api_for(kubeconfig=plane.kubeconfig("plugin", exec=plugin))
    with pytest.raises(UnavailableError, match="Unauthorized"):
        await api.check_access([JOBS], None)
    await api.check_access([JOBS], None)
    with pytest.raises(UnavailableError, match="please log in"):
        await api_for(kubeconfig=plane.kubeconfig("plugin", exec=plugin)).check_access([JOBS], None)


async def test_a_client_certificate_may_be_in_a_later_file_of_kubeconfig(plane, tmp_path, monkeypatch):
    config = json.loads(plane.kubeconfig("split").read_text())
    (tmp_path / "keys").mkdir()
    for name in ("agent.crt", "sa.key"):
        shutil.copy(plane.folder / name, tmp_path / "keys")
    user = {"name": "test", "user": {"client-certificate": "agent.crt", "client-key": "sa.key"}}
    (first := tmp_path / "clusters").write_text(json.dumps(config | {"users": None}))
    (second := tmp_path / "keys" / "users").write_text(json.dumps({"kind": "Config", "users": [user]}))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, (tmp_path / "absent", first, second))))
    await api_for().check_access([JOBS], None)
    with pytest.raises(InputError, match="may not create pods in default"):
        await api_for().check_access(["default"], None)


async def test_inside_a_cluster_the_pods_own_account_is_used(plane, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(plane.token_of("mulligan", "agent"))
    (tmp_path / "namespace").write_text("mulligan")
    shutil.copy(plane.certificate, tmp_path / "ca.crt")
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    with pytest.raises(InputError, match="give --namespace"):
        api_for()
    api = api_for(namespaces=(JOBS,))
    await api.check_access([JOBS], None)
    with pytest.raises(InputError, match="may not create pods in mulligan, get pods in mulligan"):
        await api.check_access([JOBS, "mulligan"], None)
    with pytest.raises(InputError, match=r"--selector: .*"):
        await api.check_access([JOBS], "zone in east")


async def test_a_watch_whose_version_has_expired_lists_again_and_misses_no_deletion(plane):
    api, names = api_for(kubeconfig=plane.kubeconfig("agent", token=plane.token_of("mulligan", "agent"))), []

    statuses = []

    class Late(Informer):
        async def _list(self):
            version = await super()._list()
            names.append(set(self.items))
            if len(names) == 1:
                plane.delete("nodes/first")
                plane.create({"kind": "Node", "metadata": {"name": "second"}})
                # A new server knows no version from before its start.
                plane.kill_server()
                plane.start_server()
            return version

        def _apply(self, kind, item):
            statuses.append(item.get("code"))
            return super()._apply(kind, item)

    plane.create({"kind": "Node", "metadata": {"name": "first"}})
    informer = Late(api, NODES, lambda _: True)
    watching = asyncio.create_task(informer.keep_current())
    try:
        async with asyncio.timeout(120):
            while set(informer.items) != {"second"}:
                await asyncio.sleep(0.05)
    finally:
        watching.cancel()
        plane.delete("nodes")
    assert (names, statuses) == ([{"first"}, {"second"}], [410])
