import time

from prover.runtime.workers import Workers
from witnesses.system import progress


def test_the_estimate_follows_from_the_pace():
    assert progress.status("Models", 2, 5, 10.0) == "Models: 2 of 5 after 10 s, about 15 s left"
    assert progress.status("Models", 1, 61, 10.0) == "Models: 1 of 61 after 10 s, about 10 min left"
    assert progress.status("Searching", 1, 601, 5.0) == "Searching: 1 of 601 after 5 s"
    assert progress.status("Models", 0, 5, 10.0) == "Models: 0 of 5 after 10 s"
    assert progress.status("Searching", 7, None, 10.0) == "Searching: 7 after 10 s"


def test_a_piped_wait_is_counted_while_a_task_runs(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PAUSE", 0.01)
    shown = ""
    with Workers(progress=True).bar("Models", 4) as advance:
        advance()
        for _ in range(3000):
            time.sleep(0.01)
            if "1 of 4 after" in (shown := shown + capsys.readouterr().err):
                break
    assert shown.startswith("Models...\n") and "Models: 1 of 4 after" in shown


def test_nothing_is_shown_unasked(capsys):
    assert Workers().map("Models", abs, [-1, 2]) == [1, 2]
    assert capsys.readouterr().err == ""
