"""`jfer paper`: a run's tables, figures, embeddings and methods paragraph as files."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from jfer.errors import JferError
from jfer.evaluation.result import Result
from jfer.evaluation.saved_run import SavedRun, file_stem, load_run
from jfer.reports.coverage import caveats, coverage_notes
from jfer.reports.figures import figure_files, is_drawn
from jfer.reports.intervals import interval_note
from jfer.reports.panels import Mistakes, Panel, Table, shows_faces
from jfer.reports.paper.methods_text import Setup, methods_files
from jfer.reports.paper.score_tables import ScoreRow, by_dataset_files, panel_files, pooled_files
from jfer.reports.tables import markdown_text
from jfer.storage import npz_bytes
from jfer.store import outputs, run_folder
from jfer.tasks.plots import Plot

_CONTENTS = outputs.Contents(
    "set of files for a paper",
    record="paper.json",
    keys=frozenset({"format_version", "files", "with_faces"}),
)


def _score_tables(run: SavedRun) -> dict[str, str]:
    task, metrics = run.task, run.metrics
    shown, remarks = task.pooled_metrics(), list(filter(None, [caveats(metrics)]))
    notes = [interval_note(metrics["subjects"])]
    if "coverage" in metrics:
        notes += coverage_notes(metrics["coverage"], task)[:2]

    def trivial(scores: Mapping) -> dict:
        return {**scores[task.trivial_key], "intervals": dict.fromkeys(scores["intervals"])}

    by_source = {name: trivial(scores) for name, scores in metrics["per_dataset"].items()}
    rows = [
        ScoreRow({"Method": task.trivial_title}, trivial(metrics) | {"per_dataset": by_source}),
        ScoreRow({"Method": metrics["method"]}, metrics, remarks),
    ]
    files = pooled_files("table", f"Scores on {metrics['samples']:,} samples.", rows, shown, notes)
    files |= by_dataset_files("scores", rows, shown, notes)
    for place, (column, groups) in enumerate(metrics.get("per_column", {}).items()):
        counts = ("samples", "subjects") if metrics["subjects"] else ("samples",)
        rows = []
        for value, scores in groups.items():
            keys = {"Group": value, **{key.capitalize(): scores[key] for key in counts}}
            rows.append(ScoreRow(keys, scores, remarks, competes=False))
        name = f"table-by-{file_stem(column)}"
        name += f"-{place}" * (f"{name}.csv" in files)
        files |= pooled_files(name, f"Scores by {column}.", rows, shown, notes)
    return files


def _panel_files(
    panels: Mapping[str, Panel | Plot], warning: str
) -> Iterator[tuple[str, bytes | str]]:
    for name, panel in panels.items():
        if is_drawn(panel):
            yield from figure_files(f"figures/{name}", panel, warning).items()
        elif isinstance(panel, Table | Mistakes):
            yield from panel_files(f"figures/{name}", panel, warning).items()
    captions = {
        "File": list(panels),
        "Caption": [f"{panel.title}. {panel.caption}" for panel in panels.values()],
        "Note": ["shows faces" * shows_faces(panel) for panel in panels.values()],
    }
    yield "figures/captions.md", markdown_text(captions, [warning] if warning else [])


def _embeddings_file(run: SavedRun) -> bytes:
    """Each fold's arrays under their own number, so that no array mixes two spaces."""
    folds = run.embeddings()
    arrays = {"folds": np.array(list(folds))}
    for number, columns in enumerate(folds.values()):
        kept = (name for name in ("embedding", "id", "subject", "label") if name in columns)
        arrays |= {f"{name}_{number}": columns[name] for name in kept}
    return npz_bytes(arrays)


def _sweep_remarks(folder: Path) -> list[str]:
    """A sentence if the run is one of a sweep's cells, and so may have been picked by its score."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        cells = json.loads((folder.resolve().parent.parent / "sweep.json").read_bytes())["cells"]
        if len(cells) > 1:
            return [f"These settings are one of {len(cells)} that we scored on the test samples."]
    return []


def _contents(folder: Path) -> outputs.Contents:
    """What the command keeps in a folder, with the files of its last call there."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        names = json.loads((folder / _CONTENTS.record).read_bytes())["files"]
        inside = (name for name in names if re.fullmatch(r"(figures/)?[\w-]+\.\w+", name))
        return _CONTENTS._replace(files=(*inside, _CONTENTS.record))
    return _CONTENTS


def paper(
    run: Result | SavedRun | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    faces: bool = True,
) -> list[Path]:
    """Write what a paper needs of a finished run, as `jfer paper` does. It needs no data.

    Those are its scores as tables in LaTeX, Markdown and CSV; each figure of its report as PDF,
    PNG and CSV; its embeddings; and a methods paragraph with its references.

    Args:
        run: a result, or a run's folder.
        out: the folder for the files; by default `paper/` in the run's.
        faces: whether to include the figures that show people.

    Returns:
        The files. The last, `paper.json`, lists those that show faces.

    Example:
        >>> import jfer, tempfile
        >>> label, subject = np.arange(12) % 2, np.arange(12) // 4
        >>> data = {"features": np.eye(2)[label], "label": label, "subject": subject}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     files = paper(jfer.evaluate("fisher-top", data, out=folder))
        >>> [file.name for file in files if file.suffix == ".tex"]
        ['table.tex', 'methods.tex']
    """
    saved = load_run(run.folder if isinstance(run, Result | SavedRun) else run)
    folder = Path(out).expanduser() if out else saved.folder / "paper"
    contents = _contents(folder)
    with outputs.hold_folder(folder, contents):
        setup = Setup(**saved.report_data.get("setup", {}))
        remarks = _sweep_remarks(saved.folder)
        panels = saved.panels(faces=faces, tsne=True)
        files: dict[str, bytes | str] = {
            **_score_tables(saved),
            **methods_files(saved.task, saved.metrics, saved.record, setup, remarks),
            **dict(_panel_files(panels, caveats(saved.metrics))),
        }
        missing = []
        try:
            files["embeddings.npz"] = _embeddings_file(saved)
        except JferError as error:
            missing.append(str(error))
        record = {
            "format_version": run_folder.FORMAT_VERSION,
            "files": list(files),
            "with_faces": [f"figures/{name}" for name, one in panels.items() if shows_faces(one)],
            "notes": missing,
        }
        files[_CONTENTS.record] = json.dumps(record, indent=2)
        return outputs.replace_files(folder, contents, files)  # so no earlier face stays
