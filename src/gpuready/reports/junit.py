"""JUnit XML: a suite for each host, and a case for each check."""

import io
from collections.abc import Sequence

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from gpuready.findings import PROBLEMS, Finding, HostReport, Outcome
from gpuready.reports.summary import details
from gpuready.text import one_line, printable

# mypy: allow-untyped-calls

_Result = type[Failure | Error | Skipped]
_RESULTS: dict[Outcome, _Result] = {
    Outcome.FAIL: Failure,
    Outcome.UNKNOWN: Error,
    Outcome.WAIVED: Skipped,
    Outcome.SKIP: Skipped,
}


def render(reports: Sequence[HostReport], fail_on: str = "fail") -> str:
    """JUnit has no warning: one is a pass with output, or under `--fail-on warn` a failure."""
    results = _RESULTS | ({Outcome.WARN: Failure} if fail_on == "warn" else {})
    document = JUnitXml("gpuready")
    for report in reports:
        suite = TestSuite(one_line(report.name))
        suite.add_testcases(
            [_case(report.name, each, results.get(each.outcome)) for each in report.findings]
        )
        # Not add_testsuite, which compares the suite with every earlier one.
        document.append(suite)
    document.update_statistics()
    # The Jenkins schema has no such total.
    del document._elem.attrib["skipped"]
    written = io.BytesIO()
    document.write(written)
    return written.getvalue().decode() + "\n"


def _case(host: str, finding: Finding, kind: _Result | None) -> TestCase:
    case = TestCase(finding.id, one_line(host))
    if kind and finding.known and finding.outcome in PROBLEMS:
        case.result = [Skipped(f"as in the baseline: {one_line(finding.message)}", "known")]
    elif kind:
        result = kind(one_line(finding.message), finding.outcome.value)
        result.text = printable(details(finding))
        case.result = [result]
    elif finding.outcome is Outcome.WARN:
        case.system_out = printable(f"warning: {details(finding)}")
    return case
