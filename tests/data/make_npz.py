"""Writes plain.npz and packed.npz beside this file, with NumPy."""

from pathlib import Path

import numpy as np

ARRAYS = {
    "weight": np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3) / 4),
    "half": np.array([1.5, -np.inf], "f2"),
    "count": np.array(7, "u1"),
    "long": np.arange(100_000, dtype="i2") % 3,
}

np.savez_compressed(Path(__file__).with_name("packed.npz"), **ARRAYS)
np.savez(Path(__file__).with_name("plain.npz"), **{name: x for name, x in ARRAYS.items() if name != "long"})
