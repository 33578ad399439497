"""Measuring and removing whatever a job may leave."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from mulligan.activities.node.trees import remove_tree, space_of
from support.disks import mounted, small_disk, write
from support.specs import MI


def test_a_tree_counts_what_its_removal_would_free(tmp_path):
    tree, outside = tmp_path / "tree", write(tmp_path / "outside" / "data", 8)
    os.link(write(tree / "a" / "own", 2), tree / "twice")
    os.link(outside, tree / "borrowed")
    (tree / "link").symlink_to(outside.parent)
    with (tree / "sparse").open("w") as sparse:
        sparse.truncate(100 * MI)
    found = space_of([tree, tmp_path / "missing" / "too"])
    assert (found.bytes // MI, found.inodes) == (2, 5)


def test_links_are_removed_and_never_followed(tmp_path):
    precious = write(tmp_path / "own" / "precious", 1)
    (tmp_path / "tree").mkdir()
    for link in (tmp_path / "tree" / "link", tmp_path / "top"):
        link.symlink_to(precious.parent)
    assert [remove_tree(tmp_path / each) for each in ("tree", "top", "missing")] == [None] * 3
    assert sorted(tmp_path.rglob("*")) == [precious.parent, precious]


def test_an_ordinary_user_removes_a_deep_tree_whatever_its_modes():
    program = """if True:
        import os, pathlib
        from mulligan.activities.node.trees import remove_tree
        if not os.geteuid():
            os.setuid(65534)
        top = os.getcwd()
        for level in range(3000):
            os.mkdir("folder"); os.chdir("folder"); open("file", "w").close()
            if level:
                os.chmod("..", (0, 0o400, 0o500, 0o100)[level % 4])
        os.chdir(top)
        print(remove_tree(pathlib.Path(top, "folder")), os.listdir())"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        said = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    assert (said.stdout, said.stderr) == ("None []\n", "")


@pytest.mark.parametrize("place", ["tree/a/data", "tree"])
def test_what_is_mounted_in_a_tree_is_neither_counted_nor_removed(tmp_path, place):
    precious, own = write(tmp_path / "own" / "precious", 4), write(tmp_path / "tree" / "z" / "file", 1)
    with mounted(tmp_path / place, "--bind", precious.parent):
        assert space_of([tmp_path / "tree"]).bytes < 2 * MI
        assert "busy" in remove_tree(tmp_path / "tree")
        assert precious.exists() and not own.exists()


def test_an_immutable_file_or_folder_keeps_only_itself(tmp_path):
    with small_disk(tmp_path / "disk") as disk:
        for name in ("a", "fixed", "frozen/inner/file", "z/file"):
            write(disk / "tree" / name, 1)
        if subprocess.run(["chattr", "+i", disk / "tree/fixed", disk / "tree/frozen"]).returncode:
            pytest.skip("It needs to set the immutable flag.")
        assert "not permitted" in remove_tree(disk / "tree")
        assert sorted(each.name for each in (disk / "tree").rglob("*")) == ["fixed", "frozen", "inner"]
