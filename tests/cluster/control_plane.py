"""A real etcd, API server and scheduler on loopback, with the controllers for accounts and quotas."""

import json
import os
import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
from ruamel.yaml import YAML

from mulligan.worker.embedded.server import free_ports
from support.conda import programs_of
from support.waiting import until

PACKAGES = ("etcd 3.4.*", "kubernetes-server 1.34.*")
DEPLOY = Path(__file__).parents[2] / "deploy" / "kubernetes"
JOBS = "mulligan-jobs"


class ControlPlane:
    def __init__(self, folder, resources):
        self.folder, self._resources, self._programs = (
            folder,
            resources,
            programs_of("kubernetes-1.34", *PACKAGES),
        )
        self._etcd, self._peers, self._port = free_ports(3)
        self.url, self.certificate = f"https://127.0.0.1:{self._port}", folder / "certs" / "apiserver.crt"
        self.admin_token = os.urandom(16).hex()

    def _start(self, program, *flags):
        with (self.folder / f"{program}.log").open("a") as log:
            process = subprocess.Popen(
                [self._programs / program, *flags], cwd=self.folder, stdout=log, stderr=log
            )
        self._resources.callback(process.wait)
        self._resources.callback(process.kill)
        return process

    def start(self):
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "sa.key", "-out", "agent.crt",
             "-subj", "/CN=system:serviceaccount:mulligan:agent"],
            cwd=self.folder, check=True, capture_output=True,
        )  # fmt: skip
        # With this the API server calls kubelets.
        subprocess.run(
            ["openssl", "req", "-x509", "-key", "sa.key", "-out", "master.crt", "-subj", "/O=system:masters/CN=server"],
            cwd=self.folder, check=True, capture_output=True,
        )  # fmt: skip
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        etcd, peers = f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{self._peers}"
        self._start(
            "etcd", "--data-dir=etcd", "--unsafe-no-fsync", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}",
        )  # fmt: skip
        self.start_server()
        flags = (
            f"--kubeconfig={self.kubeconfig('admin', token=self.admin_token)}",
            "--secure-port=0",
            "--leader-elect=false",
        )
        self._start("kube-scheduler", *flags)
        self._start("kube-controller-manager", *flags, "--controllers=serviceaccount,resourcequota")
        for file in ("access.yaml", "memory-samples.yaml", "mulligan.yaml"):
            for document in YAML(typ="safe").load_all(DEPLOY / file):
                self.create(document)
        for namespace in ("default", JOBS):
            until(lambda namespace=namespace: self.get(f"namespaces/{namespace}/serviceaccounts/default"))

    def start_server(self):
        self._server = self._start(
            "kube-apiserver", f"--etcd-servers=http://127.0.0.1:{self._etcd}", "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1", f"--secure-port={self._port}", "--cert-dir=certs", "--token-auth-file=tokens.csv",
            "--endpoint-reconciler-type=none", f"--service-account-issuer={self.url}", "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key", "--authorization-mode=RBAC", "--allow-privileged",
            "--service-cluster-ip-range=10.0.0.0/24", "--disable-admission-plugins=TaintNodesByCondition",
            "--client-ca-file=agent.crt", "--kubelet-client-certificate=master.crt", "--kubelet-client-key=sa.key",
        )  # fmt: skip
        until(self._is_ready)

    def _is_ready(self):
        assert self._server.poll() is None, (self.folder / "kube-apiserver.log").read_text()[-2000:]
        with suppress(httpx2.TransportError, OSError):
            self.http = httpx2.Client(
                base_url=self.url,
                verify=ssl.create_default_context(cafile=self.certificate),
                headers={"Authorization": f"Bearer {self.admin_token}"},
                trust_env=False,
                timeout=30,
            )
            return self.http.get("/readyz").is_success
        return False

    def kill_server(self):
        self._server.kill()
        self._server.wait()

    def kubeconfig(self, name, **user):
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": {"server": self.url, "certificate-authority": str(self.certificate)}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": JOBS}}],
            "users": [{"name": "test", "user": user}],
        }))  # fmt: skip
        return path

    def token_of(self, namespace, account):
        return self.post(f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token", {"spec": {}})[
            "status"
        ]["token"]

    def post(self, path, body):
        response = self.http.post(path, json=body, params={"fieldValidation": "Strict"})
        # A warning says that a pod's template breaks its namespace's security standard.
        assert response.is_success and "PodSecurity" not in response.headers.get("Warning", ""), (
            response.text,
            response.headers,
        )
        return response.json()

    def create(self, document):
        version, namespace = document.get("apiVersion", "v1"), document["metadata"].get("namespace")
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        return self.post(
            f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{document['kind'].lower()}s", document
        )

    def get(self, path):
        response = self.http.get(f"/api/v1/{path}")
        return None if response.status_code == 404 else response.raise_for_status().json()

    def patch(self, path, change):
        response = self.http.patch(
            f"/api/v1/{path}", json=change, headers={"Content-Type": "application/merge-patch+json"}
        )
        assert response.is_success or response.status_code in (404, 409), response.text

    def delete(self, path, **query):
        self.http.delete(f"/api/v1/{path}", params=query)

    def pods(self):
        return self.get(f"namespaces/{JOBS}/pods")["items"]


@contextmanager
def control_plane(folder):
    with ExitStack() as resources:
        plane = ControlPlane(folder, resources)
        plane.start()
        yield plane
