import pytest

from ulam.core import progress


@pytest.mark.parametrize(
    ("show", "delay", "appears"), [(True, 0, True), (True, 60, False), (False, 0, False), (None, 0, False)]
)
def test_the_bar_waits_and_keeps_out_of_pipes(show, delay, appears, monkeypatch, capsys):
    monkeypatch.setattr(progress, "_DELAY", delay)
    with progress.Progress(show) as report:
        report("Sampling", 1, 4)
    printed = capsys.readouterr()
    assert not printed.out
    assert ("Sampling" in printed.err and "25%" in printed.err) == appears
