"""What is left of `x[...]` when MindSpore cannot tell the shape of `x`: operators that work out a gather's indices.

Each entry of the subscript becomes a tensor of indices. `tuple_index_types` gives the entries' kinds.
"""

from typing import Any

from oarlock.errors import UnsupportedError
from oarlock.importers.mindir.arguments import Dims, Ints
from oarlock.importers.mindir.registry import mindir_op
from oarlock.ir.builder import GraphBuilder, python_span
from oarlock.ir.dims import Dim, if_negative
from oarlock.ir.graph import Value
from oarlock.ir.types import INT64, broadcast_shapes

_UNUSED, _ELLIPSIS, _TENSOR = 0, 9, 17
_MOST_ENTRIES = 8


def _entries(x: Value, kinds: Ints, new_axes: int) -> list[tuple[int, int]]:
    """For each axis that the subscript covers, the number of its entry and that entry's kind."""
    if new_axes:
        raise UnsupportedError("a subscript has None or a bool beside other entries; export with fixed shapes")
    used = [kind for kind in kinds if kind != _UNUSED]
    widths = (x.rank - len(used) + 1 if kind == _ELLIPSIS else 1 for kind in used)
    return [(n, kind) for (n, kind), width in zip(enumerate(used), widths) for _ in range(width)]


def _axis_of(x: Value, kinds: Ints, entry: int, new_axes: int) -> int:
    return [n for n, _ in _entries(x, kinds, new_axes)].index(entry) if any(kinds) else entry


@mindir_op("SliceToIndices")
def slice_indices(
    g: GraphBuilder,
    x: Value,
    start: Dim,
    stop: Dim,
    step: int,
    init_by_none: Ints,
    tuple_index_types: Ints = (),
    tuple_index_axis: int = 0,
    expand_dims_mask: int = 0,
) -> tuple[Any, ...]:
    """The indices as a column, the shape that they select, the slice in full, and whether it is empty."""
    axis = _axis_of(x, tuple_index_types, tuple_index_axis, expand_dims_mask)
    bounds = (None if omitted else bound for bound, omitted in zip((start, stop), init_by_none))
    first, count, stride = python_span(x.shape[axis], next(bounds), next(bounds), 1 if init_by_none[2] else step)
    indices = g.unsqueeze(g.add(g.mul(g.iota(count), stride), first), 1)
    return indices, (count, *x.shape[1:]), first, first + count * stride, stride, if_negative(count - 1, 1, 0)


@mindir_op("NormalizeTupleIndex")
def entry_indices(
    g: GraphBuilder,
    x: Value,
    index: Value,
    origin_index_type: str,
    tuple_index_types: Ints,
    tuple_index_axis: int,
    expand_dims_mask: int = 0,
) -> Value:
    """For an ellipsis, `tuple_index_axis` counts among the axes that it stands for."""
    if origin_index_type == "ellipsis_index":
        return g.iota(x.shape[tuple_index_types.index(_ELLIPSIS) + tuple_index_axis])
    if origin_index_type not in ("int_index", "tensor_index", "tensor_sequence_index"):
        raise UnsupportedError(f"a subscript has a {origin_index_type}; export with fixed shapes")
    length = x.shape[_axis_of(x, tuple_index_types, tuple_index_axis, expand_dims_mask)]
    index = g.cast(index, INT64)
    return g.where(g.elementwise("lt", index, 0), g.add(index, length), index)


@mindir_op("GetTupleIndexInfo")
def result_shapes(
    g: GraphBuilder,
    x: Value,
    position: int,
    *indices: Value,
    tuple_index_types: Ints,
    tuple_index_info_type: str = "",
    expand_dims_cnt: int = 0,
) -> tuple[Any, ...]:
    """NumPy's rule: tensor entries broadcast together, and their axes go where they were if adjacent, or else first.

    Gives that position, their common shape, that shape among the result's axes, the result's shape, and then each
    slice's length among the result's axes. Indices come in the entries' order, but with an ellipsis's last.
    """
    entries = _entries(x, tuple_index_types, expand_dims_cnt)
    order = sorted(range(len(entries)), key=lambda axis: entries[axis][1] == _ELLIPSIS)
    tensors = [axis for axis, (_, kind) in enumerate(entries) if kind == _TENSOR]
    slices = [axis for axis in range(len(entries)) if axis not in tensors]
    given = dict(zip(order, indices))
    common = broadcast_shapes((), *(given[axis].shape for axis in tensors))
    if not tuple_index_info_type.startswith("setitem"):
        position = tensors[0] if tensors and tensors[-1] - tensors[0] < len(tensors) else 0
    if tuple_index_info_type == "pre_setitem_by_tuple":
        return position, common
    if tuple_index_info_type == "setitem_by_tuple_with_tensor" and len(common) < 2:
        common = (1, *common)

    def among_axes(shown: list[int], middle: Dims) -> Dims:
        lengths = [given[axis].shape[0] if axis in shown else 1 for axis in slices]
        return (*lengths[:position], *middle, *lengths[position:])

    each = [among_axes([axis], (1,) * len(common)) for axis in order if axis in slices]
    each += [among_axes([], (1,) * len(common))] * (_MOST_ENTRIES - len(each))
    return position, common, among_axes([], common), among_axes(slices, common), *each


@mindir_op("RemoveExpandedDims", ignores="has_sequence")
def assigned_shape(
    g: GraphBuilder,
    x: Value,
    value: Value,
    selects_nothing: Any,
    common: Any,
    position: int,
    tuple_index_types: Ints,
    empty_indices_out: bool = False,
    has_true: bool = False,
    expand_dims_cnt: int = 0,
) -> tuple[int, Dims, int]:
    """1 if all of `x` is assigned and -1 if part, then the value's shape. An empty part needs no path of its own."""
    _entries(x, tuple_index_types, expand_dims_cnt + has_true)
    return 1 if empty_indices_out else -1, value.shape, position
