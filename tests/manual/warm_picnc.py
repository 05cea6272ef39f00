"""The `picnc` command, forked from a process that has loaded the large libraries once.

The manual has dozens of short commands, which would spend a third of their time on imports.
"""

import gc
import json
import os
import socket
import sys

LIBRARIES = ["pandas", "scipy.stats", "numba", "formulaic", "rich.progress", "jinja2"]
LIBRARIES += ["matplotlib.figure", "matplotlib.backends.backend_svg"]


def serve(descriptor):
    """Run each request in a child that has the caller's words, folder, environment and streams."""
    for library in LIBRARIES:
        __import__(library)
    sys.modules["numba"].njit(lambda: 0)()  # Numba loads most of itself at its first call
    gc.freeze()  # or a child would copy all their memory as it searched them for cycles
    listener = socket.socket(fileno=int(descriptor))
    while True:
        with listener.accept()[0] as caller, caller.makefile() as request:
            streams = socket.recv_fds(caller, 1, 3)[1]
            words, folder, environment = json.loads(request.readline())
            if (child := os.fork()) == 0:
                break
            for stream in streams:
                os.close(stream)
            caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.update(environment)
    sys.argv = ["picnc", *words]
    from picnc_r.cli.main import main

    main()


def call(address, *words):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([words, os.getcwd(), dict(os.environ)]).encode() + b"\n")  # noqa: PTH109
        sys.exit(int(server.recv(8)))


if __name__ == "__main__":
    {"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
