import numpy as np
import pytest

from poise import PoiseError
from poise.datasets.mocap import read_mocap

HEADER = "trial\tperformer\tsplit\tframes\thead_measured"


def read_table(directory, text):
    steps, heads = np.full((5, 17, 3), 10, np.int16), np.tile([0, 0, 0, 1], (5, 1))
    np.savez(directory / "motion.npz", joint_steps=steps, head_quat=heads, offsets=[0, 2, 5])
    (directory / "trials.tsv").write_bytes(text.encode())
    return read_mocap(directory)


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\na\t1\ttrain\t2\t1\nb\t2\ttest\t3\t0\n",
        f"\ufeff{HEADER.title()} \r\na\t1\tTrain \t2.0\t1\r\n  \r\nb\t2\tTEST\t3\t0\r\n\t\t\t\t\r\n",
    ],
)
def test_table_is_read_with_bom_crlf_and_mixed_case(tmp_path, text):
    first, second = read_table(tmp_path, text).trials
    assert (first.test, first.head_measured, second.test, second.head_measured) == (False, True, True, False)
    assert second.joints[:, 0, 0] == pytest.approx([0.03, 0.04, 0.05])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b\t2\ttest\t3\t0\na\t1\ttrain\t2\t1", "check the row order"),
        ("a\t1\tval\t2\t1\nb\t2\ttest\t3\t0", "'val', not train or test"),
        ("a\t1\ttrain\t2\t1", "lists 1 trials"),
    ],
)
def test_table_that_does_not_match_the_arrays_is_rejected(tmp_path, rows, message):
    with pytest.raises(PoiseError, match=message):
        read_table(tmp_path, f"{HEADER}\n{rows}")
