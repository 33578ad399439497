"""Reads what `nvidia-smi` says of an attempt's GPUs. Supervisors import this, so it needs no library."""

from collections.abc import Mapping
from typing import NamedTuple

from mulligan.engine.attempt.container_variables import outer_name

GPU_QUERY = (
    "nvidia-smi",
    "--query-gpu=index,uuid,utilization.gpu,memory.used,name",
    "--format=csv,noheader,nounits",
)


class GpuUse(NamedTuple):
    busy: float | None = None
    memory: int | None = None


class _Gpu(NamedTuple):
    number: str
    uuid: str
    percent: str
    mebibytes: str
    model: str


def _variable(env: Mapping[str, str], name: str) -> str:
    return env.get(outer_name(name), env.get(name, ""))


def devices_in(env: Mapping[str, str]) -> list[str]:
    return [each.strip() for each in _variable(env, "CUDA_VISIBLE_DEVICES").split(",") if each.strip()]


def gpu_use_in(answer: str, env: Mapping[str, str]) -> GpuUse:
    """Sum the use of the GPUs that a job's variables name. A figure that any of them lacks is None."""
    rows = ([cell.strip() for cell in line.split(",", 4)] for line in answer.splitlines())
    listed = [_Gpu(*row) for row in rows if len(row) == len(_Gpu._fields)]
    # CUDA numbers the fastest first, unless it is told to go by the bus as the driver does.
    numbers_agree = (
        len({each.model for each in listed}) == 1 or _variable(env, "CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    )
    ours: list[_Gpu] = []
    for device in devices_in(env):
        if device.isdecimal():
            found = [each for each in listed if numbers_agree and each.number == device]
        else:
            found = [each for each in listed if each.uuid.startswith(device)]
        if len(found) != 1:
            return GpuUse()
        ours += found
    percent, mebibytes = _sum([each.percent for each in ours]), _sum([each.mebibytes for each in ours])
    return GpuUse(None if percent is None else percent / 100, None if mebibytes is None else mebibytes << 20)


def _sum(cells: list[str]) -> int | None:
    return sum(map(int, cells)) if cells and all(map(str.isdecimal, cells)) else None
