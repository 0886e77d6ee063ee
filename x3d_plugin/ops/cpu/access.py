"""Loads and stores of SIMD vectors. Arrays are addressed flat and unchecked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .simd import I32, LANES, Vector, intrinsic, lane_list


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, position: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [position])


def _read(builder: Any, pointer: Any, lanes: int) -> Any:
    vector = ir.VectorType(pointer.type.pointee, lanes)
    return builder.load(builder.bitcast(pointer, vector.as_pointer()), align=1)


def _write(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _lane_pointers(builder: Any, base: Any, rows: Any, width: Any, step: int) -> list[Any]:
    """The address `base + rows[lane] * width + lane * step` of every lane."""
    wide = ir.IntType(64)
    rows = [builder.sext(builder.extract_element(rows, I32(i)), wide) for i in range(LANES)]
    offsets = (builder.add(builder.mul(row, width), wide(i * step)) for i, row in enumerate(rows))
    return [builder.gep(base, [offset]) for offset in offsets]


def _gather(builder: Any, pointers: list[Any]) -> Any:
    result = ir.Constant(ir.VectorType(pointers[0].type.pointee, LANES), ir.Undefined)
    for lane, pointer in enumerate(pointers):
        result = builder.insert_element(result, builder.load(pointer), I32(lane))
    return result


@intrinsic
def load(_: Any, array: Any, position: Any) -> Any:
    """The `LANES` elements from a flat position on."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _pointer(context, builder, array, *args), LANES)

    return Vector(array.dtype)(array, types.intp), lower


@intrinsic
def load_like(_: Any, like: Any, array: Any, position: Any) -> Any:
    """`load`, as many lanes as `like` has."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _pointer(context, builder, array, *args[1:]), like.lanes)

    return like(like, array, types.intp), lower


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a vector at a flat position."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, array, *args[:2])
        data = args[2]
        if value.dtype != array.dtype:
            data = builder.trunc(data, ir.VectorType(pointer.type.pointee, value.lanes))
        _write(builder, pointer, data)

    return types.void(array, types.intp, value), lower


def _masked(builder: Any, name: str, pointer: Any, count: Any, vector: Any, written: Any = None) -> Any:
    """LLVM's masked load or store of the first `count` lanes."""
    lanes = lane_list(range(vector.count))
    limit = builder.insert_element(lanes, builder.trunc(count, I32), I32(0))
    mask = builder.icmp_signed(
        "<", lanes, builder.shuffle_vector(limit, limit, lane_list([0] * vector.count))
    )
    args = [builder.bitcast(pointer, vector.as_pointer()), I32(1), mask]
    args = [*args, ir.Constant(vector, None)] if written is None else [written, *args]
    kind = ir.FunctionType(vector if written is None else ir.VoidType(), [arg.type for arg in args])
    name = f"llvm.masked.{name}.v{vector.count}{vector.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


@intrinsic
def load_first(_: Any, like: Any, array: Any, position: Any, count: Any) -> Any:
    """`load_like`, reading only the first `count` lanes; the others are zero."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, *args[1:3])
        return _masked(builder, "load", pointer, args[3], args[0].type)

    return like(like, array, types.intp, types.intp), lower


@intrinsic
def store_first(_: Any, array: Any, position: Any, value: Any, count: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, array, *args[:2])
        _masked(builder, "store", pointer, args[3], args[2].type, args[2])

    return types.void(array, types.intp, value, types.intp), lower


@intrinsic
def load_int32(_: Any, array: Any, position: Any) -> Any:
    """`load` from a uint8 or int32 array, as int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _read(builder, _pointer(context, builder, array, *args), LANES)
        return builder.zext(data, ir.VectorType(I32, LANES))

    return Vector(types.int32)(array, types.intp), lower


@intrinsic
def pick(_: Any, array: Any, position: Any) -> Any:
    """The element at a flat position."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *args))

    return array.dtype(array, types.intp), lower


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, array, *args), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, I32(0), I32(3), I32(1)])

    return types.void(array, types.intp), lower


def _row_access(array: Any, row: Any) -> tuple[Any, ...]:
    return array, row if isinstance(row, Vector) else types.intp, types.intp, types.intp


def _row_pointers(context: Any, builder: Any, kind: Any, row_kind: Any, args: Any, step: int) -> Any:
    """One pointer for a scalar row; for a vector of rows, a list with one per lane."""
    array, row, width, column = args[:4]
    base = _pointer(context, builder, kind, array, column)
    if isinstance(row_kind, Vector):
        return _lane_pointers(builder, base, row, width, step)
    return builder.gep(base, [builder.mul(row, width)])


@intrinsic
def entry(_: Any, array: Any, row: Any, width: Any, column: Any) -> Any:
    """`array[row * width + column]`: a scalar for a scalar row, a vector for a row per lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _row_pointers(context, builder, array, row, args, 0)
        return _gather(builder, pointers) if isinstance(row, Vector) else builder.load(pointers)

    result = Vector(array.dtype) if isinstance(row, Vector) else array.dtype
    return result(*_row_access(array, row)), lower


@intrinsic
def channels(_: Any, like: Any, array: Any, row: Any, width: Any, column: Any) -> Any:
    """`array[row * width + column + lane]` in the lanes of `like`, for one row or a row per lane."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _row_pointers(context, builder, array, row, args[1:], 1)
        if isinstance(row, Vector):
            return _gather(builder, pointers)
        return _read(builder, pointers, like.lanes)

    return like(like, *_row_access(array, row)), lower


@intrinsic
def add_to_channels(_: Any, array: Any, row: Any, width: Any, column: Any, value: Any) -> Any:
    """Add a vector to the elements that `channels` reads."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointers = _row_pointers(context, builder, array, row, args, 1)
        if not isinstance(row, Vector):
            _write(builder, pointers, builder.fadd(_read(builder, pointers, LANES), args[4]))
            return
        for lane, pointer in enumerate(pointers):
            term = builder.extract_element(args[4], I32(lane))
            builder.store(builder.fadd(builder.load(pointer), term), pointer)

    return types.void(*_row_access(array, row), value), lower


@intrinsic
def transpose_block(
    _: Any, target: Any, to: Any, target_width: Any, source: Any, start: Any, source_width: Any
) -> Any:
    """Copy a `LANES` x `LANES` block, transposed, through registers."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def row(array_type: Any, array: Any, first: Any, width: Any, i: int) -> Any:
            position = builder.add(first, builder.mul(width, width.type(i)))
            return _pointer(context, builder, array_type, array, position)

        half = LANES // 2
        low = [lane for i in range(half) for lane in (i, i + LANES)]
        zips = lane_list(low), lane_list([lane + half for lane in low])
        rows = [_read(builder, row(source, args[3], args[4], args[5], i), LANES) for i in range(LANES)]
        for _round in range(LANES.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:])
            rows = [builder.shuffle_vector(a, b, lanes) for a, b in pairs for lanes in zips]
        for i, value in enumerate(rows):
            _write(builder, row(target, args[0], args[1], args[2], i), value)

    index = types.intp
    return types.void(target, index, index, source, index, index), lower
