"""SIMD values for kernels, where leaving vectorisation to the compiler would be a gamble.

A *wide* vector is a whole row of a table with one float32 lane for each bag of a block. A
*narrow* one is eight columns of a matrix. LLVM maps both onto whatever registers the CPU has.
`+`, `-` and `*` work on them, with a number on the right spread over all lanes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastagg._kernels.interpreted import twins

WIDE = 64
NARROW = 8

_INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, lanes: int, dtype: Any = types.float32) -> None:
        self.lanes, self.dtype = lanes, dtype
        super().__init__(f"Vector{lanes}({dtype})")

    @property
    def llvm(self) -> Any:
        lane = ir.FloatType() if self.dtype == types.float32 else ir.DoubleType()
        return ir.VectorType(lane, self.lanes)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _spread(context: Any, builder: Any, value: Any, kind: Any, vector: Vector) -> Any:
    if isinstance(kind, Vector):
        return value
    empty, number = vector.llvm(ir.Undefined), context.cast(builder, value, kind, vector.dtype)
    first = builder.insert_element(empty, number, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_INT32, vector.lanes)(None))


def _vectors(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """All of `values` as vectors, numbers spread to match the vector among them."""
    vector = next(kind for kind in kinds if isinstance(kind, Vector))
    return [_spread(context, builder, *pair, vector) for pair in zip(values, kinds, strict=True)]


def _address(context: Any, builder: Any, signature: Any, values: Any, target: Any) -> Any:
    """A pointer to `target` at `matrix[row, column]`, or for a 1-D array at `matrix[row]`."""
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    axes = range(1, 1 + signature.args[0].ndim)
    place = [context.cast(builder, values[i], signature.args[i], types.intp) for i in axes]
    pointer = cgutils.get_item_pointer(context, builder, signature.args[0], matrix, place)
    return builder.bitcast(pointer, target.as_pointer())


def _call(builder: Any, name: str, returns: Any, values: list[Any], **options: Any) -> Any:
    declared = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, declared, name), values, **options
    )


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def infer(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, Vector) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _vectors(context, builder, signature.args, values)
        return getattr(builder, instruction)(*operands, flags=("contract",))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def _loader(lanes: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type.llvm
        return builder.load(_address(context, builder, signature, values, vector), align=4)

    return intrinsic(
        lambda _, matrix, row, column: (Vector(lanes, matrix.dtype)(matrix, row, column), lower)
    )


def _filler(lanes: int) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], signature.args[0], signature.return_type)

    return intrinsic(lambda _, number: (Vector(lanes)(number), lower))


wide, narrow = _loader(WIDE), _loader(NARROW)
"""`wide(matrix, row, column)` is the vector that starts there."""
wide_of, narrow_of = _filler(WIDE), _filler(NARROW)
"""`wide_of(number)` has that number in every lane."""


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write the vector from `matrix[row, column]` on. `matrix` may be unsigned, or narrower."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = values[3]
        if matrix.dtype in types.unsigned_domain:
            lanes = builder.fptoui(
                lanes, ir.VectorType(ir.IntType(matrix.dtype.bitwidth), vector.lanes)
            )
        elif matrix.dtype != vector.dtype:
            lanes = builder.fptrunc(lanes, Vector(vector.lanes).llvm)
        builder.store(lanes, _address(context, builder, signature, values, lanes.type), align=4)

    return types.void(matrix, row, column, vector), lower


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{vector.lanes}f{vector.dtype.bitwidth}"
        lane = vector.llvm.element
        return _call(builder, name, lane, [lane(-0.0), values[0]], fastmath=("reassoc",))

    return vector.dtype(vector), lower


@intrinsic
def smallest(_: Any, vector: Any) -> Any:
    """The least lane. None may be NaN."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fmin.v{vector.lanes}f{vector.dtype.bitwidth}"
        return _call(builder, name, vector.llvm.element, [values[0]], fastmath=("nnan",))

    return vector.dtype(vector), lower


@intrinsic
def less_product(_: Any, number: Any, left: Any, right: Any) -> Any:
    """`number - left * right`, never fused, so that every CPU rounds it alike."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole, *factors = _vectors(context, builder, signature.args, values)
        return builder.fsub(whole, builder.fmul(*factors))

    return left(number, left, right), lower


def _comparison(symbol: str) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        mask = builder.fcmp_ordered(symbol, *_vectors(context, builder, signature.args, values))
        return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))

    return intrinsic(lambda _, left, right: (types.int64(left, right), lower))


below, at_most = _comparison("<"), _comparison("<=")
"""`below(left, right)` is the set of lanes, a bit each, in which the vector `left` is less."""


@intrinsic
def choose(_: Any, lanes: Any, inside: Any, outside: Any) -> Any:
    """`inside` in the set `lanes`, and the vector `outside` elsewhere."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.trunc(values[0], ir.IntType(outside.lanes))
        mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), outside.lanes))
        return builder.select(mask, *_vectors(context, builder, signature.args[1:], values[1:]))

    return outside(types.int64, inside, outside), lower


@intrinsic
def first_lane(_: Any, lanes: Any) -> Any:
    """The lowest member of a set of lanes, or 64 if it is empty."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), lower


@intrinsic
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of `matrix[row, column]`, without waiting for it."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = _address(context, builder, signature, values, ir.IntType(8))
        read, to_second_level, data = _INT32(0), _INT32(2), _INT32(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [target, read, to_second_level, data])

    return types.void(matrix, row, column), lower


if config.DISABLE_JIT:
    globals().update(twins(WIDE, NARROW))
