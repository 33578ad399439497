"""A pool's store may lie in a folder called `people`, and is then still nobody's own."""

from types import SimpleNamespace

from mulligan.activities.node.cleanup import stores_used
from mulligan.activities.node.dirs import NodeDirs
from mulligan.activities.node.files.attempt_dir import write_json
from mulligan.activities.store.store import Store
from mulligan.activities.store.transfer import read_list
from mulligan.client.internal.submit.staging import stage
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.settings import Settings
from support.specs import load


async def test_only_the_store_itself_is_left_out_of_the_inputs(tmp_path, monkeypatch):
    (store := tmp_path / "data/people/jobs").mkdir(parents=True)
    (tmp_path / "data/table.csv").write_text("1")
    (store / "stored").write_text("2")
    monkeypatch.chdir(tmp_path)
    service = SimpleNamespace(config=SimpleNamespace(target_host="there:7233"))
    pool = SimpleNamespace(name="p", client=SimpleNamespace(namespace="n", service_client=service))
    config = Config(settings=Settings(store=str(store)))
    [(spec, _)] = await stage(pool, load("jobs: [{command: x, inputs: [.]}]"), config)
    sent = read_list(Store(str(store), "n", "p"), spec.inputs_digest)
    assert [each.path for each in sent.files] == ["data/table.csv"]


def test_it_is_cleaned_up_though_no_account_has_its_name(tmp_path):
    write_json((dirs := NodeDirs(tmp_path)).stores, ["/data/people/no-account"])
    write_json(dirs.stores_of_people, ["/store/people/no-account"])
    assert [each.location for each in stores_used(dirs, "n", "p")] == ["/data/people/no-account"]
