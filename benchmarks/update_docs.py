"""Regenerate the tables of measured figures in docs/ from the CSV files in benchmarks/results/.

    python -m benchmarks.update_docs

A page marks each such table with a comment on its own line, followed by a blank line:
`<!-- Generated from benchmarks/results/NAME.csv -->`.
"""

import argparse
import re
from pathlib import Path

from benchmarks.reporting import RESULTS_DIRECTORY, format_markdown, read_result_table

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
GENERATED_TABLE = re.compile(
    r"^(?P<marker><!-- Generated from benchmarks/results/(?P<name>\w+)\.csv -->\n)"
    r"(?:\n(?:\|.*\n)+)?",
    re.MULTILINE,
)


def regenerate_tables(markdown: str, results_directory: Path = RESULTS_DIRECTORY) -> str:
    """Return `markdown` with each marked table replaced by the contents of its CSV file."""

    def render_table(match: re.Match[str]) -> str:
        table = read_result_table(match["name"], results_directory)
        return f"{match['marker']}\n{format_markdown(table)}"

    return GENERATED_TABLE.sub(render_table, markdown)


def main() -> None:
    argparse.ArgumentParser(description=__doc__.splitlines()[0]).parse_args()
    for page in sorted(DOCS_DIRECTORY.glob("*.md")):
        markdown = page.read_text("utf-8")
        if (regenerated := regenerate_tables(markdown)) != markdown:
            page.write_text(regenerated, "utf-8")
            print(f"Updated docs/{page.name}")


if __name__ == "__main__":
    main()
