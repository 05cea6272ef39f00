"""The tour of the code names only files, functions and classes that exist."""

import re

from tests.checkout import ROOT

PAGE = (ROOT / "docs" / "architecture.md").read_text()
PACKAGE = ROOT / "picnc_r"


def located(path):
    return next((base / path for base in (PACKAGE, ROOT) if (base / path).exists()), None)


def defines(code, name):
    return re.search(rf"^\s*(def|class) {name}\b", code, re.MULTILINE)


def test_every_path_exists():
    paths = re.findall(r"`(\w[\w-]*/[\w./-]*|\w+\.(?:pyi?|R))`", PAGE)
    assert len(paths) > 50
    assert [path for path in paths if not located(path)] == []


def test_every_function_and_class_exists():
    folders = (PACKAGE, ROOT / "benchmarks")
    code = "\n".join(file.read_text() for folder in folders for file in folder.rglob("*.py"))
    names = re.findall(r"`(\w+(?=\(\))|[A-Z][a-z]\w+(?=`))", PAGE)
    assert len(names) > 30
    assert [name for name in names if not defines(code, name)] == []


def test_each_is_in_the_module_that_is_named_with_it():
    pairs = re.findall(r"`(\w+)(?:\(\))?`,?\s(?:in\s|from\s|\()`([\w/]+\.py)`", PAGE)
    assert len(pairs) > 20
    # Capitals are constants.
    pairs = [(name, path) for name, path in pairs if not name.isupper()]
    assert [pair for pair in pairs if not defines(located(pair[1]).read_text(), pair[0])] == []
