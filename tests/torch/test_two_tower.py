"""jobs/two_tower.py."""

import re
import runpy
import sys

import pytest

from tests.support import services
from tests.support.paths import ROOT

pytestmark = pytest.mark.cluster


def test_the_towers_beat_the_most_popular_movies(spark, tmp_path, monkeypatch, capsys):
    rated = services.movielens().query("userId <= 300")
    lines = rated.userId.astype(str) + "::" + rated.movieId.astype(str) + "::4::0"
    (tmp_path / "ratings.dat").write_text("\n".join(lines))
    rated[["movieId", "title"]].drop_duplicates().to_csv(tmp_path / "movies.csv", index=False)
    flags = ["--movies", str(tmp_path / "movies.csv"), "--epochs", "5", "--workers", "1"]
    monkeypatch.setattr(sys, "argv", ["two_tower.py", str(tmp_path / "ratings.dat"), *flags])
    runpy.run_path(str(ROOT / "jobs/two_tower.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert f"{len(rated):,} ratings" in printed
    towers, popular = map(float, re.search(r"two towers (\S+), most popular (\S+)", printed).groups())
    assert towers > 1.3 * popular > 0.1
    shown = [line.removesuffix(" (held out)") for line in re.findall(r"(?m)^  (.+)", printed)]
    assert len(shown) == 15
    assert set(shown) <= set(rated.title)
