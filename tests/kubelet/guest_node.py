"""A real kubelet and containerd, in an emulated machine that reaches only the API server and the store."""

import json
import shlex
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cgroup2.guest import booted, shared_folders
from cgroup2.image import debian_kernel, debian_package
from kubelet.container_image import IMAGE, write_image
from mulligan.worker.embedded.server import free_ports
from support.conda import programs_of
from support.waiting import until

NAME, API_SERVER, STORE = "guest", "10.0.2.100:6443", "10.0.2.100:8333"
LOG_FILE_BYTES = 64 << 10
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
disable_apparmor = true
cni = {{bin_dir = "/var/tmp/bin", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "/run/container.json"
"""
_NETWORK = {
    "cniVersion": "0.4.0", "name": "pods", "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.0.2.128/25", "routes": [{"dst": "0.0.0.0/0"}]},
}  # fmt: skip


class GuestNode:
    def __init__(self, plane, folder, cache, store_address):
        self.plane, self._folder, self._machine = plane, folder, ExitStack()
        self._outward = {API_SERVER: plane.url.removeprefix("https://"), STORE: store_address}
        self._kernel, [self._port] = debian_kernel(cache), free_ports(1)
        self._config = folder / "config"
        (self._config / "cni").mkdir(parents=True)
        conda = programs_of("kubelet-1.34", "kubernetes-node 1.34.*")
        containerd, runc, network = (
            debian_package(cache, each) for each in ("containerd", "runc", "containernetworking-plugins")
        )
        programs = [
            conda / "kubelet",
            runc / "usr/sbin/runc",
            *(containerd / "usr/bin" / each for each in ("containerd", "containerd-shim-runc-v2", "ctr")),
            *(network / "usr/lib/cni" / each for each in ("ptp", "host-local", "loopback")),
        ]
        self._shares = [self._config, conda, cache]
        self._write_config(programs)

    def _write_config(self, programs):
        folder, plane = self._config, self.plane
        mounts = (
            json.dumps({"destination": str(each), "type": "bind", "source": str(each), "options": ["rbind", "ro"]})
            for each in shared_folders()
        )  # fmt: skip
        variables = {"PROGRAMS": " ".join(map(str, programs)), "MOUNTS": ",".join(mounts)}
        (folder / "variables").write_text(
            "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items())
        )
        (folder / "containerd.toml").write_text(_CONTAINERD.format(image=IMAGE, folder=folder))
        (folder / "cni" / "pods.conf").write_text(json.dumps(_NETWORK))
        write_image(folder / "image.tar")
        for file in (
            Path(__file__).with_name("start-node"),
            plane.certificate,
            plane.certificate.with_suffix(".key"),
            plane.folder / "master.crt",
        ):
            shutil.copy(file, folder)
        kubeconfig = json.loads(plane.kubeconfig("kubelet", token=plane.admin_token).read_text())
        kubeconfig["clusters"][0]["cluster"] = {
            "server": f"https://{API_SERVER}",
            "tls-server-name": "127.0.0.1",
            "certificate-authority": str(folder / plane.certificate.name),
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        (folder / "kubelet.json").write_text(json.dumps({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "port": self._port,
            # The API server's own, which names the address at which the host reaches this kubelet.
            "tlsCertFile": "apiserver.crt", "tlsPrivateKeyFile": "apiserver.key",
            "authentication": {"x509": {"clientCAFile": "master.crt"}, "webhook": {"enabled": True}, "anonymous": {"enabled": False}},
            "authorization": {"mode": "Webhook"}, "cgroupDriver": "cgroupfs", "makeIPTablesUtilChains": False,
            "containerLogMaxSize": str(LOG_FILE_BYTES), "containerLogMonitorInterval": "3s", "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "600Mi", "nodefs.available": "1%"}, "evictionPressureTransitionPeriod": "45s",
            "runtimeRequestTimeout": "5m",
        }))  # fmt: skip

    def boot(self):
        boot_id = self._status().get("nodeInfo", {}).get("bootID")
        self.shell = self._machine.enter_context(
            booted(self._folder, self._kernel, self._outward, inward=[self._port], shares=self._shares, disk_bytes=2 << 30)
        )  # fmt: skip
        self.shell(f"{self._config}/start-node")
        until(lambda: self._status().get("nodeInfo", {}).get("bootID") != boot_id, seconds=300)
        # The part of a cloud's controller.
        self.plane.patch(
            f"nodes/{NAME}/status",
            {"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}},
        )
        self.plane.patch(f"nodes/{NAME}", {"spec": {"taints": None}})
        until(lambda: self.has("Ready"), seconds=300)

    def import_image(self):
        """A kubelet that is short of disk removes it."""
        self.shell(f"/var/tmp/bin/ctr --namespace k8s.io image import {self._config}/image.tar")

    def has(self, condition):
        return any(
            (each["type"], each["status"]) == (condition, "True")
            for each in self._status().get("conditions", ())
        )

    def cut_power(self):
        self._machine.close()

    def _status(self):
        return (self.plane.get(f"nodes/{NAME}") or {}).get("status", {})


@contextmanager
def guest_node(*arguments):
    node = GuestNode(*arguments)
    try:
        node.boot()
        yield node
    finally:
        node.cut_power()
