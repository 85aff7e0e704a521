"""Penstock's Python worker: takes the runner's modules from the socket on standard input, and serves."""

import os
import sys

requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(0), "wb")
# Nothing closes this copy, so the end of the socket tells Penstock that scripts' files have been flushed.
os.dup(0)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
# Scripts may import from the working folder, but nothing there may replace the standard library.
sys.path[:] = [*filter(None, sys.path), ""]
while "penstock_runner" not in sys.modules:
    name, size = requests.readline().decode().split()
    sys.modules[name] = module = type(sys)(name)
    exec(compile(requests.read(int(size)), f"<{name}>", "exec"), vars(module))
sys.modules["penstock_runner"].serve(requests, answers)
