import os

import pytest

from mulligan.client import InputError
from mulligan.client.internal.submit.staging import stage
from mulligan.engine.spec.config import Config
from support.specs import load


@pytest.fixture(params=["has been deleted", "not UTF-8"])
def trouble(request, tmp_path, monkeypatch):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    monkeypatch.chdir(folder)
    if "deleted" in request.param:
        folder.rmdir()
    return request.param


async def test_a_job_cannot_start_in_a_directory_that_is_gone_or_has_no_name_in_text(trouble):
    with pytest.raises(InputError, match=trouble):
        await stage(None, load("jobs: [{command: x}]"), Config(), starts_here=True)


@pytest.mark.usefixtures("trouble")
async def test_a_job_with_its_own_directory_needs_no_current_one():
    [(spec, _)] = await stage(
        None, load("jobs: [{command: x, workingDir: /srv}]"), Config(), starts_here=True
    )
    assert spec.working_dir == "/srv"
