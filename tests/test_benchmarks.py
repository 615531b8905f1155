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

BY_NAME = {row.name: row for row in ROWS}


@pytest.mark.parametrize(
    ("name", "count"), [("mixed", 16), ("sessions", 16), ("permissions", 1), ("v2", 16)]
)
def test_our_client_reports_every_update(name, count, tmp_path):
    row = BY_NAME[name]
    work = row.build(tmp_path, 16)
    assert work.count == count
    run_once(command(row.program), work)  # raises unless the count and checksum agree


def test_a_run_with_the_wrong_content_does_not_count(tmp_path):
    work = BY_NAME["turns"].build(tmp_path, 3)
    with pytest.raises(WrongResult, match=f"saw 3 items with checksum {work.checksum},"):
        run_once(command("ours"), attrs.evolve(work, checksum=work.checksum + 1))


def test_the_table_and_the_chart_show_ratios_and_a_missed_goal():
    medians = {"ours": Sample(0.5, 30), "python": Sample(6, 60), "typescript": Sample(1, 120)}
    result = Result(BY_NAME["chunks"], 1000, medians)
    speed, memory = report.lines(result, {})
    assert speed.cells[1:] == ["500 ms", "6.00 s (12.0x)", "1.00 s (2.0x)", "10x, 3x", "NO"]
    assert memory.cells[1:] == ["30 MB", "60 MB", "120 MB", "45 MB", "yes"]
    texts = list(ElementTree.fromstring(chart([result], ["A <small> machine"])).itertext())
    assert {"6.00 s, 12.0 times ours", "A <small> machine"} <= set(texts)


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
