"""Goes wrong on rank 1, in the way that the argument names, while rank 0 goes on."""

import os
import signal
import sys

import shapegrad as sg
from shapegrad import distributed, nn

fault = sys.argv[1] if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1" else None
if fault == "early":
    raise FileNotFoundError("no data on this machine")
if fault == "early-exit":
    sys.exit("no data on this machine")
model = distributed.DataParallel(nn.Linear(3, 4))
for step in range(3):
    model(sg.ones(3)).sum().backward()
    if step == 1:
        match fault:
            case "exception":
                raise ZeroDivisionError("only here")
            case "exit":
                sys.exit(0)
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
print("finished")
