"""A hook of MkDocs. It lays the site out as the checkout is, so that one link works in both."""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

BESIDE_DOCS = ("README.md", "CHANGELOG.md", "LICENSE", "reports/example/**/*")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    root = Path(config.docs_dir).parent
    of_theme = [file for file in files if file.src_dir != config.docs_dir]
    paths = (path for pattern in ("docs/**/*", *BESIDE_DOCS) for path in root.glob(pattern))
    ours = [
        File(str(path.relative_to(root)), str(root), config.site_dir, config.use_directory_urls)
        for path in sorted(paths)
        if path.is_file()
    ]
    return Files([*of_theme, *ours])


def on_page_markdown(markdown: str, **_: object) -> str:
    """In a table, GitHub needs a backslash before a bar in code, and MkDocs would show it."""
    lines = markdown.splitlines()
    return "\n".join(line.replace("\\|", "|") if line.startswith("|") else line for line in lines)
