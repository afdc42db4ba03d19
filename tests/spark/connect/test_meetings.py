"""Tasks that meet in a folder, run one after the other as on a cluster with one slot."""

from types import SimpleNamespace

from sparkps.errors import RendezvousError
from sparkps.settings import Settings
from sparkps.spark.connect import meetings
from sparkps.spark.connect.stage import FitStage


def test_a_task_that_comes_after_task_0_has_given_up_does_not_wait(tmp_path, monkeypatch):
    stage = FitStage(3, 1, Settings(meeting_timeout=0.1), "", meetings.FolderMeeting(str(tmp_path), "127.0.0.1"))
    context = SimpleNamespace(partitionId=iter(range(3)).__next__, attemptNumber=lambda: 0)
    monkeypatch.setattr("pyspark.TaskContext.get", lambda: context)
    naps = []
    monkeypatch.setattr(meetings.time, "sleep", naps.append)
    first, *late = (stage.run_task(None, iter(())) for _ in range(3))
    assert isinstance(first, RendezvousError)
    assert (late, naps) == ([None, None], [])
