"""The harness counts truly, on our side and at tiny sizes. Nothing here judges a speed."""

from xml.etree import ElementTree

import attrs
import pytest

from acp_client import AgentExited, RequestTimeout, TurnResult
from benchmarks import report
from benchmarks.chart import chart
from benchmarks.measure import Result, Sample, WrongResult, command, run_once
from benchmarks.rows import ROWS
from benchmarks.soak.orders import Order, Outcome, faults_in_turn
from fixtures.systems import posix_only

BY_NAME = {row.name: row for row in ROWS}


@posix_only("the benchmarks' agent")
@pytest.mark.parametrize(
    ("name", "client", "count"),
    [
        ("mixed", "trio", 16),
        ("sessions", "sync", 16),
        ("permissions", "aio", 1),
        ("v2", "trio", 16),
    ],
)
def test_our_client_reports_every_update(name, client, count, tmp_path):
    work = BY_NAME[name].build(tmp_path, 16)
    assert work.count == count
    run_once(command(client), work)  # raises unless the count and checksum agree


@posix_only("the benchmarks' agent")
def test_a_run_with_the_wrong_content_does_not_count(tmp_path):
    work = BY_NAME["turns"].build(tmp_path, 3)
    with pytest.raises(WrongResult, match=f"saw 3 items with checksum {work.checksum},"):
        run_once(command("trio"), attrs.evolve(work, checksum=work.checksum + 1))


def test_the_table_and_the_chart_show_ratios_and_a_missed_goal():
    ours = {"trio": Sample(0.2, 30), "aio": Sample(0.25, 40), "sync": Sample(0.25, 30)}
    peers = {"python": Sample(6, 60), "typescript": Sample(1.1, 120)}
    result = Result(BY_NAME["chunks"], 1000, ours | peers)
    speed, memory = report.lines(result, {})
    assert speed.cells[1:] == [
        "200 ms (30.0x, 5.5x)",
        "250 ms (24.0x, 4.4x) ✗",
        "250 ms (24.0x, 4.4x)",
        "6.00 s",
        "1.10 s",
        "15x, 5x; sync 15x, 4x",
    ]
    assert memory.cells[1:] == ["30 MB", "40 MB ✗", "30 MB", "60 MB", "120 MB", "35 MB"]
    texts = list(ElementTree.fromstring(chart([result], ["A <small> machine"])).itertext())
    assert {"6.00 s", "sync", "A <small> machine"} <= set(texts)


ORDER = Order("turn", chunks=3)
WHOLE = TurnResult("end_turn", ORDER.text(3))
TIMEOUT = RequestTimeout("", method="session/prompt", request_id=1, timeout_ms=1, reason="silence")


@pytest.mark.parametrize(
    ("outcome", "harmed", "fault"),
    [
        (Outcome(TurnResult("end_turn", ORDER.text(2))), True, "3 chunks were sent"),
        (Outcome(TurnResult("end_turn", Order("other").text(3))), True, "3 chunks were sent"),
        (Outcome(WHOLE, seconds=30), False, "past its bound"),
        (Outcome(), False, "exactly one outcome"),
        (Outcome(error=AgentExited("", 1, "")), False, "without cause"),
        (Outcome(error=TIMEOUT, seconds=0.1), True, "timed out after only"),
    ],
)
def test_the_soak_names_a_broken_promise(outcome, harmed, fault):
    assert not list(faults_in_turn(ORDER, Outcome(WHOLE), harmed))
    [found] = faults_in_turn(ORDER, outcome, harmed)
    assert fault in found
