"""SIMD vectors for Numba, which LLVM maps onto whatever registers the machine has.

Numba's auto-vectoriser keeps accumulators in memory; these values stay in registers. Arrays are
addressed flat and unchecked. Arithmetic rounds after every operation: only `fma` fuses.
A scalar beside a vector is cast to the vector's element type and broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 16
_I32 = ir.IntType(32)

intrinsic: Callable[..., Any] = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@extending.register_model(Vector)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _lane_list(values: Any) -> Any:
    return ir.Constant(ir.VectorType(_I32, len(values)), list(values))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, source, target.dtype), _I32(0))
    return builder.shuffle_vector(one, empty, _lane_list([0] * target.lanes))


def _common(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _call(builder: Any, name: str, result: Any, args: list[Any], vector: Vector) -> Any:
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    name = f"llvm.{name}.v{vector.lanes}{kind}{vector.dtype.bitwidth}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _operator(function: Any, on_floats: str, on_integers: str) -> None:
    compares = not on_integers.isalpha() and on_integers[0] in "<>=!"

    @extending.type_callable(function)
    def _(context: Any) -> Any:
        def typer(a: Any, b: Any) -> Any:
            vector = _common(a, b)
            return Vector(types.boolean, vector.lanes) if vector and compares else vector

        return typer

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector: Any = _common(*signature.args)
        a, b = (_convert(context, builder, *pair, vector) for pair in zip(args, signature.args))
        floating = isinstance(vector.dtype, types.Float)
        if compares:
            return (builder.fcmp_ordered if floating else builder.icmp_signed)(on_integers, a, b)
        return getattr(builder, on_floats if floating else on_integers)(a, b)

    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        extending.lower_builtin(function, *operands)(lower)


_operator(operator.add, "fadd", "add")
_operator(operator.sub, "fsub", "sub")
_operator(operator.mul, "fmul", "mul")
_operator(operator.floordiv, "", "sdiv")
_operator(operator.and_, "", "and_")
_operator(operator.or_, "", "or_")
_operator(operator.lt, "<", "<")
_operator(operator.le, "<=", "<=")
_operator(operator.gt, ">", ">")
_operator(operator.ge, ">=", ">=")
_operator(operator.eq, "==", "==")


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """`value` in every lane, with the element type of `array`."""
    vector = Vector(array.dtype)
    return vector(array, value), lambda c, b, s, args: _convert(c, b, args[1], value, vector)


@intrinsic
def zeros(_: Any, array: Any, lanes: Any) -> Any:
    """A zero vector with the element type of `array`, `LANES` wide for each item of a tuple."""
    vector = Vector(array.dtype, LANES * len(lanes))
    return vector(array, lanes), lambda c, b, s, args: ir.Constant(c.get_value_type(vector), None)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, fused where the machine can."""
    vector: Any = _common(a, b, c)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        args = [_convert(context, builder, *pair, vector) for pair in zip(args, (a, b, c))]
        return _call(builder, "fmuladd", args[0].type, args, vector)

    return vector(a, b, c), lower


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    vector: Any = _common(a, b)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], (a, b))
        return builder.select(args[0], *(_convert(context, builder, *p, vector) for p in pairs))

    return vector(mask, a, b), lower


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.int64(mask), lower


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The number of an integer's lowest set bit."""
    return word(word), lambda context, builder, signature, args: builder.cttz(args[0], cgutils.false_bit)


def _reduction(kind: str) -> Any:
    def reduce(_: Any, vector: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            floating = isinstance(vector.dtype, types.Float)
            name = f"vector.reduce.{'f' if floating else 's'}{kind}"
            result = _call(builder, name, args[0].type.element, list(args), vector)
            if floating:
                result.fastmath.add("nnan")
            return result

        return vector.dtype(vector), lower

    reduce.__name__ = reduce.__qualname__ = f"lane_{kind}"
    return intrinsic(reduce)


lane_max, lane_min = _reduction("max"), _reduction("min")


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
    rows = [builder.sext(builder.extract_element(rows, _I32(i)), wide) for i in range(LANES)]
    offsets = (builder.add(builder.mul(row, width), wide(i * step)) for i, row in enumerate(rows))
    return [builder.gep(base, [offset]) for offset in offsets]


def _gather(builder: Any, pointers: list[Any]) -> Any:
    result = ir.Constant(ir.VectorType(pointers[0].type.pointee, LANES), ir.Undefined)
    for lane, pointer in enumerate(pointers):
        result = builder.insert_element(result, builder.load(pointer), _I32(lane))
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


@intrinsic
def load_int32(_: Any, array: Any, position: Any) -> Any:
    """`load` from a uint8 or int32 array, as int32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = _read(builder, _pointer(context, builder, array, *args), LANES)
        return builder.zext(data, ir.VectorType(_I32, LANES))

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
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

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
            term = builder.extract_element(args[4], _I32(lane))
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
        zips = _lane_list(low), _lane_list([lane + half for lane in low])
        rows = [_read(builder, row(source, args[3], args[4], args[5], i), LANES) for i in range(LANES)]
        for _round in range(LANES.bit_length() - 1):
            pairs = zip(rows[:half], rows[half:])
            rows = [builder.shuffle_vector(a, b, lanes) for a, b in pairs for lanes in zips]
        for i, value in enumerate(rows):
            _write(builder, row(target, args[0], args[1], args[2], i), value)

    index = types.intp
    return types.void(target, index, index, source, index, index), lower
