"""The named reports: history's counts, with intervals that respect groups.

docs/reference/reports.md describes each column.
"""

from msgspec import Struct

from forewarn.training.reports import failure_groups, rates, sources, versions
from forewarn.training.reports.table import Report

REPORTS: dict[str, Report[Struct]] = {
    "sources": sources.REPORT,
    "failure-groups": failure_groups.REPORT,
    "versions": versions.report(),
    "failures": rates.FAILURES,
    "earliness": rates.EARLINESS,
    "false-alarms": rates.FALSE_ALARMS,
}
