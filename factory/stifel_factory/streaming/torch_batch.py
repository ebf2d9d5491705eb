"""The batch that a torch dataset yields."""

import sys
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from torch.utils.data import default_convert

if TYPE_CHECKING:
    _DictThroughGetitem = dict[str, Any]
else:

    class _DictThroughGetitem(MutableMapping, dict):
        """A dict whose get, items, values, pop and == use `__getitem__`, as a Mapping's do."""

        __getitem__, __setitem__, __delitem__ = dict.__getitem__, dict.__setitem__, dict.__delitem__
        __iter__, __len__, __contains__ = dict.__iter__, dict.__len__, dict.__contains__


class Batch(_DictThroughGetitem):
    """A dict of lists, each of which is made from its Arrow column when it is first used.

    So a batch leaves a loader's worker as a few buffers, and not as thousands of strings.
    """

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, pa.ChunkedArray):
            value = self[name] = value.to_pylist()
        return value

    def __iter__(self) -> Iterator[str]:
        # A DataLoader copies each batch and then searches it for NumPy arrays, string by string,
        # which takes far longer than reading it. There are none, so it is shown no columns.
        is_searched = sys._getframe(1).f_code is default_convert.__code__
        return iter(()) if is_searched else super().__iter__()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __copy__(self) -> "Batch":
        return Batch(dict.items(self))

    def __reduce__(self) -> tuple[Any, ...]:
        """Arrow's own format is four times as quick as pickling each column."""
        items = dict(dict.items(self))
        unused = {name: v for name, v in items.items() if isinstance(v, pa.ChunkedArray)}
        table, sink = pa.table(unused), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return _unpickle, (items | dict.fromkeys(unused), sink.getvalue().to_pybytes())

    def __repr__(self) -> str:
        return repr(dict(self))


def _unpickle(items: dict[str, Any], columns: bytes) -> Batch:
    table = pa.ipc.open_stream(columns).read_all()
    return Batch(items | dict(zip(table.column_names, table.columns, strict=True)))
