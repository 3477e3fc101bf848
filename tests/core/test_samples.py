import sys

import numpy as np

from shapegrad.core.samples import sample_of, samples


def test_ctrl_c_while_a_sample_is_freed_leaves_its_id_to_no_other_array():
    def interrupt(frame, event, argument):
        if event == "call":
            raise KeyboardInterrupt

    array = sample_of(np.zeros((2, 3)), object())
    key, before = id(array), sys.getprofile()
    assert key in samples
    sys.setprofile(interrupt)
    del array
    sys.setprofile(before)
    assert key not in samples
