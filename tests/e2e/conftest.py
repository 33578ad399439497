import pytest

from support.program import mulligan_in


@pytest.fixture
def mulligan(tmp_path):
    with mulligan_in(tmp_path) as program:
        yield program
