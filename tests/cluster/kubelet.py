"""Stands in for the kubelets of all nodes: it runs bound pods, reports their status and serves their logs.

The image `missing` cannot be pulled, and a node admits no pod with the image `unwanted`. An image in `pulling` takes
until it is taken out. The log of `unwatchable` breaks off with an error whenever it is followed.
"""

import json
import signal
import ssl
import threading
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx2

from cluster.containers import Container, now
from cluster.control_plane import JOBS
from support.waiting import until

# A node's clock need not be in UTC.
ZONE = timezone(timedelta(hours=-5))


class PodRun:
    def __init__(self, kubelet, pod):
        self._kubelet, self._plane, self.pod = kubelet, kubelet.plane, pod
        self.name, self.node, self.containers = pod["metadata"]["name"], pod["spec"]["nodeName"], {}
        self._folder = kubelet.folder / pod["metadata"]["uid"]
        self._folder.mkdir()
        self.address = f"10.1.0.{len(kubelet.runs) % 250 + 1}"
        self._stopping_since, self._failure, self._reported = None, None, None
        images = {each["image"] for each in pod["spec"]["containers"]}
        if "unwanted" in images:
            self.fail("UnexpectedAdmissionError", "Pod was rejected: no healthy devices")
        if self.node in kubelet.short_of_disk:
            self.fail("Evicted", "Pod was rejected: The node had condition: [DiskPressure]. ")
        if "missing" in images:
            self._plane.create({
                "kind": "Event", "metadata": {"name": self.name, "namespace": JOBS}, "type": "Warning", "reason": "Failed",
                "message": "Failed to pull image: manifest unknown", "lastTimestamp": now(),
                "involvedObject": {"kind": "Pod", "namespace": JOBS, "name": self.name, "uid": pod["metadata"]["uid"]},
            })  # fmt: skip

    def fail(self, reason, message):
        self._failure = {"reason": reason, "message": message}

    def lose_containers(self):
        """As containerd finds them after a reboot."""
        for container in self.containers.values():
            container.is_lost = True
        self.signal(signal.SIGKILL)

    def _value(self, source):
        if secret := source.get("secretKeyRef"):
            return b64decode(
                self._plane.get(f"namespaces/{JOBS}/secrets/{secret['name']}")["data"][secret["key"]]
            ).decode()
        return {"status.podIP": self.address}[source["fieldRef"]["fieldPath"]]

    def _mounts(self, spec):
        volumes, mounts = {each["name"]: each for each in self.pod["spec"]["volumes"]}, {}
        for mount in spec["volumeMounts"]:
            root = self._kubelet.folder if "persistentVolumeClaim" in volumes[mount["name"]] else self._folder
            mounts[mount["mountPath"]] = folder = root / mount["name"] / mount.get("subPath", "")
            folder.mkdir(parents=True, exist_ok=True)
        return mounts

    def _status_of(self, spec, *, may_start):
        name, image = spec["name"], spec["image"]
        state = {"waiting": {"reason": "ContainerCreating" if may_start else "PodInitializing"}}
        if may_start and image == "missing":
            state = {"waiting": {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "missing"'}}
        elif may_start and name not in self.containers and image not in self._kubelet.pulling:
            self.containers[name] = Container(spec, self._folder, self._value, self._mounts(spec))
        state = self.containers[name].state() if name in self.containers else state
        return {
            "name": name,
            "image": image,
            "imageID": "",
            "ready": False,
            "restartCount": 0,
            "state": state,
            "resources": spec.get("resources", {}),
        }

    def sync(self, pod):
        is_deleted, spec = "deletionTimestamp" in pod["metadata"], pod["spec"]
        if is_deleted or self._failure:
            self._stop(pod["metadata"].get("deletionGracePeriodSeconds", 0))
        may_start, inits = not self._stopping_since, []
        for each in spec.get("initContainers", ()):
            inits.append(self._status_of(each, may_start=may_start))
            may_start &= inits[-1]["state"].get("terminated", {}).get("exitCode") == 0
        mains = [self._status_of(each, may_start=may_start) for each in spec["containers"]]
        init_codes, codes = (
            [each["state"].get("terminated", {}).get("exitCode") for each in some] for some in (inits, mains)
        )
        status = {"podIP": self.address, "initContainerStatuses": inits, "containerStatuses": mains}
        if not self.is_running and (self._stopping_since or any(init_codes) or None not in codes):
            has_succeeded = set(codes) == {0} and not self._failure
            status |= {"phase": "Succeeded" if has_succeeded else "Failed", **(self._failure or {})}
        else:
            status["phase"] = "Pending" if any("waiting" in each["state"] for each in mains) else "Running"
        if status != self._reported:
            self._plane.patch(f"namespaces/{JOBS}/pods/{self.name}/status", {"status": status})
            self._reported = status
        elif is_deleted and not self.is_running and self.name not in self._kubelet.stuck:
            self._plane.delete(f"namespaces/{JOBS}/pods/{self.name}", gracePeriodSeconds=0)

    @property
    def is_running(self):
        return any(not each.ended for each in self.containers.values())

    def _stop(self, grace):
        if not self._stopping_since:
            self._stopping_since = time.monotonic()
            self.signal(signal.SIGTERM)
        elif time.monotonic() - self._stopping_since > grace:
            self.signal(signal.SIGKILL)

    def signal(self, number):
        for container in self.containers.values():
            container.signal(number)


def stamped(at, line):
    return f"{at.astimezone(ZONE):%Y-%m-%dT%H:%M:%S.%f}000-05:00 ".encode() + line


class Logs(BaseHTTPRequestHandler):
    def do_POST(self):
        """As Kueue's admission webhook does, it puts a scheduling gate on a new pod."""
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        gate = [
            {"op": "add", "path": "/spec/schedulingGates", "value": [{"name": "kueue.x-k8s.io/admission"}]}
        ]
        patch = {"patchType": "JSONPatch", "patch": b64encode(json.dumps(gate).encode()).decode()}
        review["response"] = {"uid": review.pop("request")["uid"], "allowed": True, **patch}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review).encode())

    def do_GET(self):
        url = urlsplit(self.path)
        query, (name, container) = dict(parse_qsl(url.query)), url.path.split("/")[-2:]
        container = self.server.kubelet.run_of(name).containers[container]
        self.send_response(200)
        self.end_headers()
        sent, is_last = container.rotated_lines, False
        since = datetime.fromisoformat(query.get("sinceTime", "2000-01-01T00:00:00Z"))
        with suppress(OSError):
            while not is_last:
                is_last, lines = container.ended or query.get("follow") != "true", container.lines[sent:]
                sent += len(lines)
                self.wfile.write(b"".join(stamped(at, line) for at, line in lines if at >= since))
                if (
                    sent > container.rotated_lines
                    and not is_last
                    and container.spec["image"] == "unwatchable"
                ):
                    self.wfile.write(b"failed to create fsnotify watcher: too many open files")
                    return
                time.sleep(0 if is_last else 0.05)

    def log_message(self, *_):
        pass


class Kubelet:
    def __init__(self, plane, folder, port):
        self.plane, self.folder, self._port = plane, folder, port
        # By a pod's uid, in order of arrival.
        self.runs = {}
        # Images, nodes that report nothing, and pods whose deletion is not finished.
        self.pulling, self.dead, self.stuck = set(), set(), set()
        self.short_of_disk = set()
        self.is_closing = False

    def add_node(self, name, labels=None, taints=(), **allocatable):
        figures = {"cpu": "4", "memory": "4Gi", "pods": "110"} | allocatable
        self.plane.create({
            "kind": "Node", "metadata": {"name": name, "labels": labels or {}}, "spec": {"taints": list(taints)},
            "status": {
                "capacity": figures, "allocatable": figures, "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "daemonEndpoints": {"kubeletEndpoint": {"Port": self._port}},
            },
        })  # fmt: skip

    @contextmanager
    def gating_pods(self):
        hook = {
            "name": "gate.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"url": f"https://127.0.0.1:{self._port}/", "caBundle": b64encode(self.plane.certificate.read_bytes()).decode()},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }  # fmt: skip
        hooks = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
        self.plane.post(hooks, {"metadata": {"name": "gate"}, "webhooks": [hook]})
        trial = {"metadata": {"name": "trial"}, "spec": {"containers": [{"name": "a", "image": "any"}]}}
        try:
            until(
                lambda: (
                    "schedulingGates"
                    in self.plane.http.post(f"/api/v1/namespaces/{JOBS}/pods?dryRun=All", json=trial).text
                )
            )
            yield
        finally:
            self.plane.http.delete(f"{hooks}/gate")

    def report(self, node, ready):
        self.plane.patch(
            f"nodes/{node}/status", {"status": {"conditions": [{"type": "Ready", "status": ready}]}}
        )

    def run_of(self, name):
        return next(run for run in reversed(list(self.runs.values())) if run.name == name)

    def runs_of(self, job):
        return [
            run
            for run in list(self.runs.values())
            if run.pod["metadata"]["annotations"].get("mulligan/job-id") == job
        ]

    def keep_syncing(self):
        while not self.is_closing:
            with suppress(httpx2.HTTPError):
                pods = {
                    pod["metadata"]["uid"]: pod for pod in self.plane.pods() if pod["spec"].get("nodeName")
                }
                for uid, pod in pods.items():
                    if pod["spec"]["nodeName"] not in self.dead:
                        self.runs[uid] = self.runs.get(uid) or PodRun(self, pod)
                        self.runs[uid].sync(pod)
                for uid in self.runs.keys() - pods.keys():
                    self.runs[uid].signal(signal.SIGKILL)
                    for container in self.runs[uid].containers.values():
                        container.state()
            time.sleep(0.05)


@contextmanager
def kubelet_of(plane, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Logs) as server:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.certificate, plane.certificate.with_suffix(".key"))
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        kubelet = server.kubelet = Kubelet(plane, folder, server.server_address[1])
        threads = [
            threading.Thread(target=each, daemon=True)
            for each in (server.serve_forever, kubelet.keep_syncing)
        ]
        for thread in threads:
            thread.start()
        try:
            yield kubelet
        finally:
            kubelet.is_closing = True
            threads[1].join()
            server.shutdown()
            for run in kubelet.runs.values():
                run.signal(signal.SIGKILL)
