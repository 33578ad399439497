"""What in a pod reaches past its own containers. It follows Kubernetes' baseline Pod Security Standard."""

from collections.abc import Iterator, Mapping
from enum import StrEnum

from mulligan.engine.spec.pod import Json, containers_of, table, tables

# What a container runtime grants unasked.
_USUAL_CAPABILITIES = {
    *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
    *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
}
_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_CONFINED_TYPES = (None, "", "container_t", "container_init_t", "container_kvm_t", "container_engine_t")


class Privilege(StrEnum):
    PRIVILEGED = "privileged"
    HOST_PATHS = "host-paths"
    HOST_NAMESPACES = "host-namespaces"


def privileges_of(pod: Json, annotations: Mapping[str, str] | None = None) -> Iterator[tuple[Privilege, str]]:
    """Yield a pod's privileges, each with the field that asks for it. Values may be of any shape."""
    for key, value in (annotations or {}).items():
        if key.startswith(_APPARMOR_ANNOTATION) and value == "unconfined":
            yield Privilege.PRIVILEGED, f"the annotation {key}"
    for field in ("hostNetwork", "hostPID", "hostIPC"):
        if _is_on(pod.get(field)):
            yield Privilege.HOST_NAMESPACES, field
    for volume in tables(pod, "volumes"):
        if "hostPath" in volume:
            yield Privilege.HOST_PATHS, f"hostPath in volume {volume.get('name')}"
    if str(pod.get("priorityClassName")).startswith("system-"):
        yield Privilege.PRIVILEGED, "a system priorityClassName"
    for field in _privileges(table(pod, "securityContext")):
        yield Privilege.PRIVILEGED, f"securityContext.{field}"
    for container in containers_of(pod):
        for field in _privileges(table(container, "securityContext")):
            yield Privilege.PRIVILEGED, f"securityContext.{field} in container {container.get('name')}"
        if any(_is_on(port.get("hostPort")) for port in tables(container, "ports")):
            yield Privilege.HOST_NAMESPACES, f"a hostPort in container {container.get('name')}"


def _is_on(value: object) -> bool:
    return bool(value) and str(value).lower() not in ("false", "no", "off", "0")


def _privileges(context: Json) -> Iterator[str]:
    labels, added = table(context, "seLinuxOptions"), table(context, "capabilities").get("add")
    asked = {
        "privileged": _is_on(context.get("privileged")),
        "capabilities": set(map(str, added if isinstance(added, list) else ())) - _USUAL_CAPABILITIES,
        "procMount": context.get("procMount", "Default") != "Default",
        "seccompProfile": table(context, "seccompProfile").get("type") == "Unconfined",
        "appArmorProfile": table(context, "appArmorProfile").get("type") == "Unconfined",
        "seLinuxOptions": labels.get("type") not in _CONFINED_TYPES
        or labels.get("user")
        or labels.get("role"),
        "windowsOptions": _is_on(table(context, "windowsOptions").get("hostProcess")),
    }
    return (field for field, is_asked in asked.items() if is_asked)
