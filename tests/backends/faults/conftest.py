import os
import signal
import sys
import threading
import traceback
import warnings

import pytest


@pytest.fixture
def in_child():
    """Runs a function in a forked process, where it may set limits, take signals or crash. It must return in time."""

    def run(function):
        with warnings.catch_warnings(action="ignore"):  # Python 3.12 warns of any fork among threads.
            child = os.fork()
        if child == 0:
            try:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(300)
                assert threading.current_thread() is threading.main_thread()
                function()
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0

    return run
