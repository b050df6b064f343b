"""What a long call says of its progress, and to whom."""

import inspect
import io
import threading

import pytest

import pdekern
from pdekern import status
from pdekern.runtime.numerics import progress
from pdekern.runtime.numerics.progress import counted, tell, watched


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    return now


def messages_of(clock, seconds, total, **options):
    messages = []
    with watched(messages.append):
        for _ in counted(range(total), "runs", **options):
            clock[0] += seconds
    return messages


def test_a_long_loop_tells_the_time_left_and_a_short_one_nothing(clock):
    assert messages_of(clock, 0.01, 40) == []
    assert messages_of(clock, 10, 3) == [
        "runs: 1 of 3, about 20 s left",
        "runs: 2 of 3, about 10 s left",
        "runs: 3 of 3",
    ]
    assert messages_of(clock, 120, 4, may_stop=True)[0] == "runs: 1 of at most 4, up to 6 min left"


def test_messages_come_once_a_second_at_most(clock):
    assert len(messages_of(clock, 1 / 1024, 10 * 1024)) == 10


def test_an_inner_loop_is_told_with_its_outer_one_and_forgotten_when_it_breaks(clock):
    messages = []
    with watched(messages.append):
        for _ in counted("ab", "starts"):
            for step in counted(range(9), "steps"):
                clock[0] += 2
                if step == 1:
                    break
    assert messages == [
        "starts: 0 of 2; steps: 1 of 9, about 16 s left",
        "starts: 1 of 2, about 4 s left",
        "starts: 1 of 2, about 2 s left; steps: 1 of 9, about 16 s left",
        "starts: 2 of 2",
    ]


class Screen(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.drawn = terminal, threading.Event()

    def isatty(self):
        return self.terminal

    def flush(self):
        if "working hard" in self.getvalue():
            self.drawn.set()


@status.shows_progress
def work(screen, patience, *, progress=None):
    tell("working hard")
    screen.drawn.wait(patience)


def test_a_terminal_is_shown_a_long_call_unasked_and_then_cleared(monkeypatch):
    monkeypatch.setattr("sys.stderr", screen := Screen(terminal=True))
    monkeypatch.setattr(status, "UNASKED", 600)
    work(screen, 0)
    assert screen.getvalue() == ""
    monkeypatch.setattr(status, "UNASKED", 0)
    work(screen, 60)
    *_, last, blank, rest = screen.getvalue().split("\r")
    assert "working hard" in last and blank == " " * len(last) and rest == ""
    assert "\n" not in screen.getvalue()


@pytest.mark.parametrize("terminal", [False, True])
def test_a_log_stays_silent_and_a_function_takes_the_terminals_place(monkeypatch, terminal):
    monkeypatch.setattr("sys.stderr", screen := Screen(terminal))
    monkeypatch.setattr(status, "UNASKED", 0)
    messages = []
    work(screen, 0.05, progress=messages.append if terminal else None)
    assert screen.getvalue() == "" and messages == ["working hard"] * terminal


def test_every_long_call_takes_progress():
    calls = [pdekern.fit, pdekern.fit_many, pdekern.simulate, pdekern.compare, pdekern.discover]
    for call in (*calls, pdekern.design, pdekern.Fit.sample):
        assert "progress" in inspect.signature(call).parameters and hasattr(call, "__wrapped__")
