"""The result of tuning a network, for the terminal, result.json, MLflow and the report."""

import time
from collections.abc import Mapping
from dataclasses import asdict, replace

from pipeline.app.network.file import FILE_NAME
from pipeline.app.network.loaded import LoadedNetwork, at_text
from pipeline.app.network.tables import format_rows, kernel_rows, kernel_table
from pipeline.app.network.winners import Selection
from pipeline.app.report import render_page
from pipeline.app.terminal.console import format_path, format_seconds, plural
from pipeline.app.tracking import TrackedRun, ui_command
from pipeline.base.atomic import write_atomic
from pipeline.base.yaml_text import dump_yaml
from pipeline.measure.runner import is_untimed

_REPORT = "report.html"


class Summary:
    """The result of tuning a network.

    `trials` maps the position of each kernel that was searched to its number of trials.
    """

    def __init__(
        self,
        network: LoadedNetwork,
        selection: Selection,
        trials: Mapping[int, int],
        verdict: str | None,
        cache: str | None,
    ) -> None:
        self._job, self._network, self._verdict, self._cache = network.job, network, verdict, cache
        self._comparisons, self._trials = selection.comparisons, trials
        typical = self._comparisons[0] if self._comparisons else None
        self.seconds = typical.tuned.seconds if typical else None
        self.untuned_seconds = typical.untuned.seconds if typical else None
        self._place = at_text(typical.sample.sizes) if typical else ""
        before = selection.untuned_kernel_seconds
        self._rows = [
            replace(row, other_seconds=before[position] if before else None, trials=trials.get(position, 0))
            for position, row in enumerate(kernel_rows(network.kernels, selection.kernel_seconds))
        ]

    @property
    def _search_text(self) -> str:
        kernels = f"{len(self._trials)} of {plural(len(self._rows), 'kernel')}"
        timing = "untimed" if is_untimed(self._job.target) else f"timed with {self._cache} weights"
        return f"{plural(sum(self._trials.values()), 'trial')} on {kernels}, {timing}"

    @property
    def _figures(self) -> dict[str, float | None]:
        trials = sum(self._trials.values())
        return {"seconds": self.seconds, "untuned_seconds": self.untuned_seconds, "trials": trials}

    def show(self) -> None:
        console = self._job.console
        console.print(kernel_table(self._rows, "Untuned"))
        console.print_fields({"Search": f"{time.monotonic() - self._job.started:.0f} s, {self._search_text}"})
        for each in self._comparisons:
            tuned, untuned = (format_seconds(times.seconds) for times in (each.tuned, each.untuned))
            text = (
                f"{tuned}{at_text(each.sample.sizes)}, {each.speedup:.2f} times the untuned speed ({untuned})"
            )
            console.print_fields({"Tuned": text})
        console.print_fields({"Checked": self._verdict or "only the kernels that were searched, one by one"})

    def publish(self, tracked: TrackedRun) -> None:
        job = self._job
        tracked.log_metrics(self._figures)
        tracked.show_time(self.seconds)
        tracked.log_table(
            "kernels.json", [asdict(row) | {"nodes": ", ".join(row.nodes)} for row in self._rows]
        )
        tracked.log_artifact(job.run_dir / FILE_NAME)
        tracked.tracker.send()
        (job.run_dir / _REPORT).unlink(missing_ok=True)  # left by an earlier run in the same folder
        if job.config.report:
            write_atomic(job.run_dir / _REPORT, self._report())
            tracked.log_artifact(job.run_dir / _REPORT)

    def _report(self) -> str:
        job, figures = self._job, []
        for each in self._comparisons:
            place = at_text(each.sample.sizes)
            figures.append((format_seconds(each.tuned.seconds), f"per call{place}"))
            figures.append((f"{each.speedup:.2f}\N{MULTIPLICATION SIGN}", f"the untuned speed{place}"))
        headers, lines = format_rows(self._rows, "Untuned")
        return render_page(
            "network.html.j2",
            title=self._network.name,
            target=job.target,
            summary="; ".join(filter(None, (self._search_text, self._verdict))),
            notice=None if self._verdict else "The network was not checked as a whole.",
            figures=figures,
            place=self._place,
            headers=headers,
            lines=lines,
            files={
                FILE_NAME: (job.run_dir / FILE_NAME).read_text("utf-8"),
                "Config": dump_yaml(job.settings_data()),
            },
        )

    def write_result(self, run_id: str | None) -> None:
        job = self._job
        result = {
            "network": self._network.name,
            "target": job.target.kind,
            "timed": bool(self._comparisons),
            "checked": bool(self._verdict),
            "cache": self._cache,
            **self._figures,
            "wall_seconds": round(time.monotonic() - job.started, 3),
            "mlflow_run_id": run_id,
            "sizes": [
                {"sizes": x.sample.sizes, "seconds": x.tuned.seconds, "untuned_seconds": x.untuned.seconds}
                for x in self._comparisons
            ],
            "kernels": [
                {key.replace("other_", "untuned_"): value for key, value in asdict(row).items()}
                for row in self._rows
            ],
        }
        job.write_result(result)

    def show_output_paths(self, run_id: str | None) -> None:
        job = self._job
        places = {"Network": job.run_dir / FILE_NAME, "Schedules": job.run_dir / "schedules"}
        places |= {"Shared": job.config.schedules} if job.config.schedules else {}
        places |= {"Report": job.run_dir / _REPORT} if job.config.report else {}
        job.console.print_fields({label: format_path(path) for label, path in places.items()})
        if run_id:
            job.console.print_fields({"MLflow UI": ui_command(job.config)})
