"""Every `Folder` keeps one contract. The tests of Spark Connect check its own."""

import os
from operator import methodcaller

import pytest

from sparkps.io.directory import Directory
from sparkps.spark.storage.folders import folder_at


def check_contract(open_folder, path):
    folder = open_folder(path)
    assert folder.entries_including(["*.json"]) == []
    with pytest.raises(FileNotFoundError):
        folder.get("a.json")
    folder.put("a.json", b"one")
    folder.put("inner/b", b"two")
    assert folder.entries() == ["a.json", "inner"]
    assert folder.entries("inner") == ["b"]
    assert folder.entries("a.json") == []
    assert "a.json" in folder.entries_including(["*.json"])
    assert folder.get("inner/b") == b"two"
    assert not folder.is_file()
    assert open_folder(path / "a.json").is_file()
    assert folder.run(methodcaller("get", "a.json")) == b"one"
    assert folder.directory().get("a.json") == b"one"
    folder.delete("inner")
    folder.delete("absent")
    assert [name for name in os.listdir(path) if not name.endswith(".crc")] == ["a.json"]


def test_pyarrow_keeps_the_contract(tmp_path):
    check_contract(Directory, tmp_path / "folder")


def test_hadoop_keeps_the_contract(spark, tmp_path):
    spark.conf.set("fs.viewfs.mounttable.contract.link./data", tmp_path.as_uri())
    check_contract(
        lambda path: folder_at(spark, f"viewfs://contract/data/{path.relative_to(tmp_path)}"), tmp_path / "a folder"
    )
