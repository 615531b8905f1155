"""A report as JUnit XML. It has a failure or an error exactly when the agent is not conformant."""

import re
from xml.etree import ElementTree

from .results import Results

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def render(report: Results) -> str:
    name = f"ACP v{report.protocol_version} conformance of {report.subject}"
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name, time=f"{report.seconds:.3f}")
    case = ElementTree.SubElement(suite, "testcase", classname="check", name="agent-can-be-judged")
    if report.blockers:
        details = [f"{probe.name}: {probe.detail}" for probe in report.probes if probe.detail]
        error = ElementTree.SubElement(case, "error", message=report.blockers[0])
        error.text = "\n".join([*report.blockers, *details])
    for result in report.rules:
        area = result.id.partition(".")[0]
        case = ElementTree.SubElement(suite, "testcase", classname=area, name=result.id)
        if result.fatal:
            failure = ElementTree.SubElement(case, "failure", message=result.evidence[0].message)
            failure.text = result.explain()
        elif result.verdict == "fail":
            kind = "in the baseline" if result.known else f"level {result.level}"
            ElementTree.SubElement(case, "skipped", message=f"Failed, but {kind}.")
            ElementTree.SubElement(case, "system-out").text = result.explain()
        elif result.verdict != "pass":
            ElementTree.SubElement(case, "skipped", message=result.reason)
    suite.set("tests", str(len(suite)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    text = _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'
