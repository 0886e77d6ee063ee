"""SIMD vectors for Numba, which LLVM maps onto whatever registers the machine has.

Numba's auto-vectoriser keeps accumulators in memory; these values stay in registers.
Arithmetic rounds after every operation: only `fma` fuses.
A scalar beside a vector is cast to the vector's element type and broadcast.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

LANES = 16
I32 = ir.IntType(32)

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


def lane_list(values: Any) -> Any:
    return ir.Constant(ir.VectorType(I32, len(values)), list(values))


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Vector) -> Any:
    if isinstance(source, Vector):
        return value
    empty = ir.Constant(context.get_value_type(target), ir.Undefined)
    one = builder.insert_element(empty, context.cast(builder, value, source, target.dtype), I32(0))
    return builder.shuffle_vector(one, empty, lane_list([0] * target.lanes))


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


@intrinsic
def bit_length(_: Any, word: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.sub(args[0].type(word.bitwidth), builder.ctlz(args[0], cgutils.false_bit))

    return word(word), lower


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
