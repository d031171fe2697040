"""Writes the files in the folder sparse beside this one, with SciPy. Each good one holds MATRIX."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

MATRIX = np.array([[0, 5, 0, 1], [0, 0, 0, 0], [2, 0, 7, 0]])
FOLDER = Path(__file__).with_name("sparse")
FOLDER.mkdir(exist_ok=True)


def save_changed(name, original, **changes):
    arrays = dict(np.load(FOLDER / original)) | changes
    np.savez_compressed(FOLDER / name, **{key: x for key, x in arrays.items() if x is not None})


# Its columns are out of order, and 7 is stored as 3 + 4.
untidy = sp.csr_matrix(([1.0, 5, 3, 2, 4], [3, 1, 2, 0, 2], [0, 2, 2, 5]), shape=(3, 4))
sp.save_npz(FOLDER / "csr_untidy.npz", untidy)
wide = sp.csc_array(MATRIX.astype("f4"))
wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
sp.save_npz(FOLDER / "csc_f32_int64_plain.npz", wide, compressed=False)
sp.save_npz(FOLDER / "coo_integers.npz", sp.coo_array(([3, 1, 2, 5, 4], ([2, 0, 2, 0, 2], [2, 3, 0, 1, 2]))))
# SciPy reads these two forms as well.
coo = np.load(FOLDER / "coo_integers.npz")
save_changed("coo_coords.npz", "coo_integers.npz", coords=[coo["row"], coo["col"]], row=None, col=None)
save_changed("csr_unicode.npz", "csr_untidy.npz", format="csr")

sp.save_npz(FOLDER / "booleans.npz", sp.coo_array(([True, True], ([0, 0], [1, 1]))))
sp.save_npz(FOLDER / "dia.npz", sp.dia_array(MATRIX))
sp.save_npz(FOLDER / "complex.npz", sp.csr_array(MATRIX * 1j))
sp.save_npz(FOLDER / "vector.npz", sp.coo_array(MATRIX[0]))
save_changed("no_indptr.npz", "csr_untidy.npz", indptr=None)
save_changed("too_narrow.npz", "csr_untidy.npz", shape=[3, 3])
save_changed("too_tall.npz", "csr_untidy.npz", shape=[4, 4])
