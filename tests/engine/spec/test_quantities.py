import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.engine.spec.durations import format_duration, parse_duration
from mulligan.engine.spec.quantities import format_amount, parse_amount, parse_memory
from support.specs import GI, MI


@pytest.mark.parametrize(
    ("written", "amount"),
    [
        ("512Mi", 512 * MI), ("1.5G", 1_500_000_000), ("4 GiB", 4 * GI), ("4GB", 4 * GI), ("4gb", 4 * GI),
        ("0.5Gi", 512 * MI), ("129e6", 129_000_000), ("1k", 1000), ("4\u00a0Gi", 4 * GI), (1024, 1024), ("1.0001Ki", 1025),
    ],
)  # fmt: skip
def test_memory_is_read_as_kubernetes_and_nextflow_write_it(written, amount):
    assert parse_memory(written) == amount


@pytest.mark.parametrize(
    ("written", "hint"),
    [
        ("512m", "512Mi"),
        ("4g", "4Gi"),
        ("-1Gi", "not a quantity"),
        ("1,5G", "not a quantity"),
        ("9e99", "too large"),
        ("2 bananas", "no known unit"),
    ],
)
def test_doubtful_memory_is_refused_with_a_hint(written, hint):
    with pytest.raises(ValueError, match=hint):
        parse_memory(written)


@pytest.mark.parametrize(
    ("written", "millicores"), [("100m", 100), ("0.2", 200), (2, 2000), ("1.1", 1100), ("0.0001", 1)]
)
def test_cpu_is_exact_millicores(written, millicores):
    assert parse_amount("cpu", written) == millicores


def test_half_a_gpu_is_refused():
    with pytest.raises(ValueError, match="whole number"):
        parse_amount("gpu", "0.5")


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("90s", 90), ("1h30m", 5400), ("2d", 172800), ("500ms", 0.5), ("45", 45), (1.5, 1.5), ("1h 30m", 5400)],
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "-4", "xyz", "1h30", "nan", "inf", "99999d", "1:30:00"])
def test_what_is_no_duration_is_refused(written):
    with pytest.raises(ValueError, match=r"duration|ten years"):
        parse_duration(written)


@given(st.sampled_from(["cpu", "memory", "gpu"]), st.integers(0, 1 << 62))
def test_a_stored_amount_reads_back_the_same(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount


@given(st.integers(0, 10**11))
def test_a_stored_duration_reads_back_the_same(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000
