"""Arrow arrays straight from buffers.

`pa.array` looks at each Python object, and imports pandas in every worker where that is installed.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """For a contiguous array of integers or booleans."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else values
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(data)])


def split_at_spaces(texts: list[str]) -> pa.StringArray:
    """All the words of all the texts, in order."""
    joined = " ".join(texts).encode()
    offsets = pa.py_buffer(np.array([0, len(joined)], np.int32))
    whole = pa.StringArray.from_buffers(1 if texts else 0, offsets, pa.py_buffer(joined))
    return pc.split_pattern(whole, " ").flatten()
