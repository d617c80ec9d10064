"""Gives the site the repository's layout, so that a link works there as it does in a clone."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The theme's files, the README, the pages under docs/, and any file to which those link."""
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    linked = {
        (page.parent / target).resolve()
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    }
    paths = dict.fromkeys([*pages, *filter(Path.is_file, sorted(linked))])
    ours = [
        File(
            path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, use_directory_urls=False
        )
        for path in paths
    ]
    return Files([*(file for file in files if file.src_dir != config.docs_dir), *ours])
