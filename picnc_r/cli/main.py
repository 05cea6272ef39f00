"""The `picnc` command: find the subcommand, call its function, and end with a clear status."""

import io
import os
import sys
from collections.abc import Sequence

import picnc_r
from picnc_r.cli.last_words import last_words
from picnc_r.errors import PicncError
from picnc_r.registry import COMMANDS, load


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot show
    with last_words():
        status = execute(sys.argv[1:])
    if status == 130:
        sys.stderr.flush()
        os._exit(status)  # worker threads would otherwise finish their tasks first
    sys.exit(status)


def execute(words: Sequence[str]) -> int:
    name = next((n for n in COMMANDS if n.split() == list(words[: len(n.split())])), None)
    if name is None:
        return _without_command(words)
    try:
        from picnc_r.cli.parser import parse

        function = load(name)
        arguments = parse(name, function, words[len(name.split()) :])
        result = function(**arguments)
    except PicncError as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("This machine ran out of memory. Use fewer --threads or a smaller input.")
    except OSError as error:
        return _fail(f"{error.filename or 'A file'}: {error.strerror or error}.")
    except KeyboardInterrupt:
        print("\nInterrupted. No results were written.", file=sys.stderr)
        return 130
    if not arguments.get("quiet"):
        if hasattr(result, "listing"):
            print(result.listing, end="\n\n")
        print(getattr(result, "summary", result))
        if arguments.get("out"):
            print(f"Report: {os.path.join(arguments['out'], 'report.html')}")  # noqa: PTH118
    return 0 if getattr(result, "passed", True) else 1


def _fail(message: str) -> int:
    print(f"picnc: error: {message}", file=sys.stderr)
    return 2


def _without_command(words: Sequence[str]) -> int:
    if list(words) == ["--version"]:
        print(f"picnc {picnc_r.__version__}")
        return 0
    named = [word for word in words[:2] if word not in ("-h", "--help")]
    group = [name for name in COMMANDS if name.split()[:1] == named[:1]]
    if named and (not group or len(named) > 1):
        return _fail(f"There is no command {' '.join(named)!r}. `picnc --help` lists them.")
    print("usage: picnc COMMAND [options]\n\ncommands:")
    for name in group or COMMANDS:
        print(f"  {name:<19}{COMMANDS[name][1]}")
    print("\n`picnc COMMAND --help` gives a command's options.")
    return 0
