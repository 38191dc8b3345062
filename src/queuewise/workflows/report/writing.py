"""Write the HTML report."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from queuewise.efficiency import summary
from queuewise.errors import QueuewiseError
from queuewise.query.filters import in_words
from queuewise.query.loading import in_local_time, read_files, to_go_over, whole_history
from queuewise.query.site import Site
from queuewise.query.source import AnyPath, Source, paths_in
from queuewise.views.html import render_report
from queuewise.views.html.facts import Facts, Waste
from queuewise.workflows.behavior import behavior_for_report
from queuewise.workflows.efficiency.waste import findings_of
from queuewise.workflows.io.assessing import io_for_report
from queuewise.workflows.outputs import refuse_overwriting, write_text
from queuewise.workflows.prediction.evaluating import trial_for_report
from queuewise.workflows.report.replays import Moments, ReportedReplays
from queuewise.workflows.simulation.options import Experiment, SimulationOptions
from queuewise.workflows.simulation.questions import Questions
from queuewise.workflows.simulation.simulating import Policies
from queuewise.workflows.usage import usage_by


def write_report(
    source: Source,
    output: AnyPath,
    *,
    title: str | None = None,
    policy: Policies = (),
    window: Moments | None = None,
    io: AnyPath | Sequence[AnyPath] = (),
    scenario: AnyPath | None = None,
    **options: Unpack[SimulationOptions],
) -> None:
    """Write one HTML file that opens offline.

    `policy` and the options are those of `simulate`. `window` is when the Gantt charts start, and perhaps end.
    `io` are I/O series, and `scenario` is a file for `whatif`.
    """
    facts = gather_facts(Site(source), Path(output), policy, window, io, scenario, options)
    write_facts(source, facts, Path(output), title)


def gather_facts(
    site: Site,
    output: Path,
    policy: Policies,
    window: Moments | None,
    io: AnyPath | Sequence[AnyPath],
    scenario: AnyPath | None,
    options: SimulationOptions,
) -> Facts:
    source, replays = site.source, ReportedReplays(Experiment(site, options), policy, window)
    questions = Questions(site, Path(scenario), options) if scenario else None
    inputs = [*replays.experiment.files, *paths_in(io), *(questions.files if questions else ())]
    refuse_overwriting(source, output, other_inputs=inputs)
    site.rule.check()
    files = read_files(site) if source.paths else None
    jobs = to_go_over(site, Waste.COLUMNS, files)
    if jobs.head(1).collect().is_empty():
        raise QueuewiseError("There are no jobs to report on.")
    zone = site.zone_of(None)[0]
    source.progress("Finding waste", 0, None)
    with whole_history(site, files) as history:
        findings = findings_of(site, history)
    return Facts(
        jobs=summary.with_measures(in_local_time(jobs, zone), site.settings.findings),
        usage=usage_by(site, ["all", "month", "account"], files),
        findings=findings,
        settings=site.settings.findings,
        rule=site.rule,
        zone=zone,
        rejected_rows=0 if files is None or files.rejected is None else files.rejected.height,
        filters=in_words(source),
        replays=replays.run(files),
        trial=trial_for_report(site, files),
        behavior=behavior_for_report(site, files),
        io=io_for_report(site, paths_in(io), files),
        scenarios=questions.answer(files) if questions else None,
    )


def write_facts(source: Source, facts: Facts, output: Path, title: str | None) -> None:
    source.progress("Drawing", 0, None)
    write_text(output, [render_report(facts, title)])
