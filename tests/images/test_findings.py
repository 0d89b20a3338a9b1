"""Outputs are read as classes, boxes or text only where something shows that they are."""

from pathlib import Path

import numpy as np
import pytest

from oarlock.images.findings import Reader
from oarlock.images.labels import Labels, Notes, read_labels, write_labels


def read(output, names=None, settings=None, is_detector=False, top=None, warnings=None):
    notes = Notes(names and Labels(names, Path("names.txt")), settings or {})
    reader = Reader(notes, is_detector, top, None, pytest.fail if warnings is None else warnings.append)
    found = reader.read([np.array(output, np.float32)], (40, 60))
    return found and found.items


def test_an_embedding_is_not_taken_for_classes():
    assert read([[1, -2, 3]]) is None
    assert read([[1, -2, 3]], top=1) == [(3, 2, None, None)]
    assert read([[1, -2, 3]], "abc")[0] == (3, 2, "c", None)
    assert read([[0.25, 0.75]])[0] == (0.75, 1, None, None)
    assert read([[0.25, np.nan]], "ab") is None
    assert read(np.ones((1, 3, 4, 4)), "abc") is None


@pytest.mark.parametrize("names", ["ab", "abcd"])
def test_names_for_another_count_of_classes_are_not_used(names):
    warnings = []
    assert read([[1, -2, 3]], names, warnings=warnings)[0] == (3, 2, None, None)
    assert warnings == [f"names.txt names {len(names)} classes, but the model has 3; showing numbers"]


def test_boxes_are_sorted_clipped_and_rid_of_padding():
    rows = [[0, 0.75, -3, 2, 70, 50], [-1, 1, 0, 0, 0, 0], [1, 0.25, 0, 0, 1, 1], [7, 1, 1, 2, 3, 4], [np.nan] * 6]
    assert read(rows, "ab", is_detector=True) == [(1, 7, None, (1, 2, 3, 4)), (0.75, 0, "a", (0, 2, 60, 40))]
    assert read(np.zeros((0, 6)), is_detector=True) == read([[-1]], is_detector=True) == []
    assert read(np.zeros((1, 9, 4)), is_detector=True) is None


def test_text_drops_blanks_and_repeats():
    settings = {"PostProcess": {"name": "CTCLabelDecode", "character_dict": ["a", 7]}}
    assert read(np.eye(4)[None, [1, 1, 0, 1, 3, 2, 2]], settings=settings) == [(1, None, "aa 7", None)]
    assert read(np.eye(4)[None, [0]], settings=settings) == [(0, None, "", None)]
    assert read(np.eye(9)[None], settings=settings) is None


def test_names_are_read_with_or_without_their_numbers(tmp_path):
    write_labels(file := tmp_path / "names.txt", names := ["0 degrees", "1 猫", " "])
    assert read_labels(file).names == names
    file.write_bytes(b"\xef\xbb\xbf0 degrees\r\n90 degrees\r\n\r\n")
    assert read_labels(file).names == ["0 degrees", "90 degrees"]
