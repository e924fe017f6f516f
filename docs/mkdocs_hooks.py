"""MkDocs hooks that add the README and the examples to the site.

Links in the Markdown sources are relative paths that work in the repository. The site has docs/ at
its root and a page for each example, so these hooks rewrite the links that enter or leave docs/.
"""

import json
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def format_code_block(source: str) -> str:
    return f"```python\n{source.rstrip()}\n```"


def render_example(path: Path) -> str:
    """Return the Markdown page of a script or a notebook, with a link to the file itself."""
    source = path.read_text("utf-8")
    if path.suffix == ".py":
        sections = [f"# {path.name}", format_code_block(source)]
    else:
        sections = []
        for cell in json.loads(source)["cells"]:
            text = "".join(cell["source"])
            sections.append(format_code_block(text) if cell["cell_type"] == "code" else text)
    return "\n\n".join([*sections, f"[Download {path.name}]({path.name})"])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README as the front page, and each example as a page and as a download."""
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for path in sorted((ROOT / "examples").iterdir()):
        if path.suffix in (".py", ".ipynb"):
            page = render_example(path)
            files.append(File.generated(config, f"examples/{path.stem}.md", content=page))
            files.append(File.generated(config, f"examples/{path.name}", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """Rewrite links from their paths in the repository to their paths on the site."""
    markdown = markdown.replace("](docs/", "](").replace("](../README.md", "](index.md")
    return re.sub(r"\]\((?:\.\./)?(examples/\w+)\.(?:py|ipynb)\)", r"](\1.md)", markdown)
