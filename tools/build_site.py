"""Build the manual as a searchable site: `python tools/build_site.py FOLDER`. A warning fails.

The written pages stay as they are. The reference is generated from the code.
"""

import ast
import contextlib
import inspect
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pygments.lexers import TextLexer
from sphinx.cmd.build import build_main
from sphinx.highlighting import lexers

import picnc_r
from picnc_r.cli.main import execute
from picnc_r.core.process import keep_memory
from picnc_r.registry import COMMANDS, load

ROOT = Path(__file__).parents[1]
# Any other page that is no tutorial tells of a method and its evidence.
HOW_TO = ["how-do-i", "install", "inputs", "genotypes", "python", "from-r", "crosscheck", "scale"]
CONTRIBUTING = ["architecture"]
SETTINGS = {
    "project": "picnc",
    "release": picnc_r.__version__,
    "extensions": ["myst_parser"],
    "myst_heading_anchors": 4,
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "html_use_index": False,
}


def block(text: str, language: str = "text") -> str:
    return f"````{language}\n{text.strip()}\n````\n"


def shell_reference() -> Iterator[str]:
    yield "# Commands\n\nEach section is what that command's `--help` prints."
    os.environ["COLUMNS"] = "90"
    for name in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            execute([*name.split(), "--help"])
        yield f"## picnc {name}\n\n{block(printed.getvalue())}"


def python_reference() -> Iterator[str]:
    yield "# Python functions\n\n[Python](../docs/python.md) says what they all share."
    functions = {re.sub("-", "_", name).replace(" ", "."): load(name) for name in COMMANDS}
    for name, function in {**functions, "read": picnc_r.read}.items():
        parameters = inspect.signature(function).parameters.values()
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        call = str(plain).replace("=Ellipsis", "")
        yield f"## picnc_r.{name}\n\n{signature(name + call)}\n{prose(inspect.getdoc(function))}"


def signature(call: str) -> str:
    lines = re.findall(r"\S.{0,84}(?:,(?= )|$)|\S.*", call)
    return block("\n    ".join(lines), "python")


def prose(docstring: str | None) -> str:
    """A docstring as Markdown, with its parameters as a list and its indented lines as code."""
    text, *rest = re.split(
        r"(?m)^(?:Args:|(?:Parameters|Attributes)\n-+)\n", docstring or "", maxsplit=1
    )
    text = re.sub(r"(?ms)^Example: (.*?)\n(?=Reference)", r"```python\n\1\n```\n\n", text)
    listed = re.sub(r"\n-+\n", ":\n\n", "".join(rest))  # further sections' headings
    items = re.sub(r"(?m)^ *(\*?\w+(?:, \w+)*) ?: ", r"- `\1`: ", listed)
    return f"{text}\n{re.sub(r'(?m)^ +', '  ', items)}"


def library_reference(package: Path) -> Iterator[str]:
    """Each public function and class that has a docstring. Nothing is imported."""
    name = ".".join(package.relative_to(ROOT).parts)
    yield f"# {name}\n\n{prose(ast.get_docstring(parsed(package / '__init__.py')))}"
    for file in sorted(package.glob("[a-z]*.py")):
        if entries := list(documented(module := parsed(file), "")):
            yield f"## {file.stem}\n\n{prose(ast.get_docstring(module))}"
            yield from entries


def parsed(file: Path) -> ast.Module:
    return ast.parse(file.read_text(encoding="utf-8"))


def documented(parent: ast.Module | ast.ClassDef, prefix: str) -> Iterator[str]:
    for node in parent.body:
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) or node.name.startswith("_"):
            continue
        if docstring := ast.get_docstring(node):
            title = f"{'####' if prefix else '###'} {prefix}{node.name}"
            yield f"{title}\n\n{signature(node.name + call_of(node))}\n{prose(docstring)}"
            if isinstance(node, ast.ClassDef) and not prefix:
                yield from documented(node, f"{node.name}.")


def call_of(node: ast.FunctionDef | ast.ClassDef) -> str:
    if isinstance(node, ast.ClassDef):
        makers = (n for n in node.body if isinstance(n, ast.FunctionDef) and n.name == "__init__")
        fields = (ast.unparse(n) for n in node.body if isinstance(n, ast.AnnAssign))
        return next(map(call_of, makers), f"({', '.join(fields)})")
    if any("property" in ast.unparse(decorator) for decorator in node.decorator_list):
        return ""
    return "(" + re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args)) + ")"


def r_reference() -> Iterator[str]:
    yield "# R functions\n\nThese are the package's help pages, as `?picnc_blues` shows them."
    code = """for (file in commandArgs(TRUE)) {
        cat("\\f"); tools::Rd2txt(file, options = list(underline_titles = FALSE, width = 90))
    }"""
    files = sorted((ROOT / "man").glob("*.Rd"))
    words = ["Rscript", "-e", code.replace("\n", " "), *map(str, files)]
    pages = subprocess.check_output(words, encoding="utf-8").split("\f")[1:]
    for file, page in zip(files, pages, strict=True):
        yield f"## {file.stem}\n\n{block(page)}"


def contents(references: list[str]) -> Iterator[str]:
    pages = sorted(page.stem for page in (ROOT / "docs").glob("*.md"))
    tutorials = [page for page in pages if page.startswith("tutorial-")]
    methods = [page for page in pages if page not in (*tutorials, *HOW_TO, *CONTRIBUTING)]
    kinds = {"Tutorials": tutorials, "How do I": HOW_TO, "Methods and evidence": methods}
    entries = {kind: [f"docs/{page}" for page in own] for kind, own in kinds.items()}
    entries["Reference"] = references
    entries["The project"] = ["CHANGELOG", *(f"docs/{page}" for page in CONTRIBUTING)]
    for kind, own in entries.items():
        yield "\n".join(["```{toctree}", f":caption: {kind}", ":hidden:", "", *own, "```"])


def write_sources(folder: Path) -> None:
    shutil.copytree(ROOT / "docs", folder / "docs")
    shutil.copy(ROOT / "CHANGELOG.md", folder)
    for page in (ROOT / "docs").glob("*.md"):  # a file that a page links to becomes a download
        for path in re.findall(r"\]\(\.\./([^)#]+)", page.read_text(encoding="utf-8")):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, folder / path)
    methods = ROOT / "picnc_r" / "methods"
    packages = sorted(file.parent for file in methods.glob("*/__init__.py"))
    pages = {"commands": shell_reference(), "python": python_reference(), "r": r_reference()}
    pages |= {package.name: library_reference(package) for package in (methods, *packages)}
    (folder / "reference").mkdir()
    for name, parts in pages.items():
        (folder / "reference" / f"{name}.md").write_text("\n\n".join(parts), encoding="utf-8")
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    index = [readme, *contents([f"reference/{name}" for name in pages])]
    (folder / "index.md").write_text("\n\n".join(index), encoding="utf-8")
    settings = (f"{name} = {value!r}\n" for name, value in SETTINGS.items())
    (folder / "conf.py").write_text("".join(settings))


if __name__ == "__main__":
    keep_memory()
    lexers["output"] = TextLexer()  # the blocks that show what an example prints
    with tempfile.TemporaryDirectory() as scratch:
        write_sources(sources := Path(scratch, "sources"))
        options = ["--quiet", "--fail-on-warning", "--fresh-env", "--doctree-dir", scratch]
        sys.exit(build_main([*options, str(sources), sys.argv[1]]))
