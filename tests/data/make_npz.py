"""Writes the .npz files beside this one, with NumPy and SciPy."""

import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse

ARRAYS = {
    "weight": np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3) / 4),
    "half": np.array([1.5, -np.inf], "f2"),
    "count": np.array(7, "u1"),
    "long": np.arange(100_000, dtype="i2") % 3,
}

np.savez_compressed(Path(__file__).with_name("packed.npz"), **ARRAYS)
np.savez(Path(__file__).with_name("plain.npz"), **{name: x for name, x in ARRAYS.items() if name != "long"})

mixed = Path(__file__).with_name("mixed.npz")
np.savez(
    mixed,
    classes=np.array(["cat", "dog"]),
    x=np.array([1.5, -2]),
    dates=np.array(["2024-01-01"], "datetime64[D]"),
    objects=np.array([{"a": 1}]),
    records=np.zeros(1, [("a", "f4")]),
    waves=np.array([1j]),
)
with zipfile.ZipFile(mixed, "a") as archive:
    archive.writestr("notes.txt", "Not an array")
scipy.sparse.save_npz(Path(__file__).with_name("sparse.npz"), scipy.sparse.csr_matrix([[0, 5.0, 0], [0, 0, 7]]))
