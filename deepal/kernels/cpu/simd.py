"""A vector of 16 floats for Numba code, with arithmetic, loads and shuffles.

LLVM maps a vector to one AVX-512 register, two of AVX2 or four of NEON. Spelling vectors out,
where Numba would have to find them in scalar loops, needs no `fastmath` (so NaN survives), leaves
no scalar remainder loop that rounds differently, and compiles several times faster.

Each function here runs at compile time: it takes the types of its arguments, and returns a
signature and a function that emits LLVM code. A number passed for a vector fills every lane.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

from deepal.kernels.cpu.jit import intrinsic

LANES = 16
VECTOR_BYTES = 4 * LANES
FLOAT32 = np.dtype(np.float32)
# Numba has no 16-bit floats on the CPU, so they travel as integers of two distinct types.
FLOAT16, BFLOAT16 = types.uint16, types.int16

Type = Any  # a type in Numba's type system
Value = Any  # a vector or a pointer, which exists only in compiled code
Intrinsic = tuple[Any, Callable[..., Value]]


class Vector(types.Type):
    def __init__(self, dtype: Type, element: ir.Type) -> None:
        self.dtype = dtype
        self.llvm = ir.VectorType(element, LANES)
        super().__init__(f"{dtype}x{LANES}")

    def can_convert_from(self, context: Any, other: Type) -> Conversion | None:
        return Conversion.safe if isinstance(other, types.Number) else None


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


floats = Vector(types.float32, ir.FloatType())
doubles = Vector(types.float64, ir.DoubleType())
flags = Vector(types.boolean, ir.IntType(1))
words = Vector(types.int32, ir.IntType(32))


def _vector_among(*arguments: Type) -> Vector | None:
    return next((argument for argument in arguments if isinstance(argument, Vector)), None)


def _vector_holding(dtype: Type) -> Vector:
    return doubles if dtype == types.float64 else floats


def _emit(signature: Any, emit: Callable[..., Value]) -> Intrinsic:
    """An intrinsic whose code is `emit(builder, *arguments)`."""
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def _shuffle(builder: ir.IRBuilder, a: Value, b: Value, order: Iterable[int]) -> Value:
    order = list(order)
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(order))(order))


def _as_words(builder: ir.IRBuilder, vector: Value) -> Value:
    return builder.bitcast(vector, words.llvm)


def _as_floats(builder: ir.IRBuilder, vector: Value) -> Value:
    return builder.bitcast(vector, floats.llvm)


# Arithmetic


@lower_cast(types.Number, Vector)
def _fill(context: Any, builder: ir.IRBuilder, number: Type, vector: Vector, value: Value) -> Value:
    value = context.cast(builder, value, number, vector.dtype)
    first = builder.insert_element(vector.llvm(ir.Undefined), value, cgutils.int32_t(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _define(symbol: Callable, emit: Callable[..., Value], result: Vector | None = None) -> None:
    """Give vectors the binary operator `symbol`."""

    def typer(a: Type, b: Type) -> Any:
        vector = _vector_among(a, b)
        return vector and (result or vector)(vector, vector)

    type_callable(symbol)(lambda context: typer)
    lower_builtin(symbol, Vector, Vector)(_emit(None, emit)[1])


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.iadd, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(operator.eq, lambda builder, a, b: builder.fcmp_ordered("==", a, b), flags)
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), flags)


def _larger(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _smaller(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@intrinsic
def splat(_: Any, number: Type) -> Intrinsic:
    """The number in every lane, as float32."""
    return _emit(floats(floats), lambda builder, vector: vector)


@intrinsic
def lane_numbers(_: Any) -> Intrinsic:
    """0, 1, ..., 15."""
    return _emit(floats(), lambda builder: floats.llvm([float(lane) for lane in range(LANES)]))


@intrinsic
def maximum(_: Any, a: Type, b: Type) -> Intrinsic:
    """Gives b where either is NaN, as the x86 instruction does."""
    vector: Any = _vector_among(a, b)
    return _emit(vector(vector, vector), _larger)


@intrinsic
def minimum(_: Any, a: Type, b: Type) -> Intrinsic:
    """Gives b where either is NaN, as the x86 instruction does."""
    return _emit(floats(floats, floats), _smaller)


@intrinsic
def where(_: Any, condition: Type, a: Type, b: Type) -> Intrinsic:
    vector = _vector_among(a, b) or floats
    return _emit(vector(flags, vector, vector), ir.IRBuilder.select)


def _fma(builder: ir.IRBuilder, *operands: Value) -> Value:
    shape = ir.FunctionType(floats.llvm, [floats.llvm] * 3)
    name = f"llvm.fmuladd.v{LANES}f32"
    return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), operands)


@intrinsic
def fma(_: Any, a: Type, b: Type, c: Type) -> Intrinsic:
    """a·b + c, in one instruction where the CPU has it."""
    return _emit(floats(floats, floats, floats), _fma)


@intrinsic
def first_lane(_: Any, vector: Type) -> Intrinsic:
    return _emit(
        types.float32(floats), lambda builder, x: builder.extract_element(x, cgutils.int32_t(0))
    )


@intrinsic
def to_float32(_: Any, vector: Type) -> Intrinsic:
    return _emit(floats(vector), lambda builder, x: builder.fptrunc(x, floats.llvm))


@intrinsic
def as_exponent(_: Any, vector: Type) -> Intrinsic:
    """The float whose exponent field is the lowest bits of `vector`."""

    def emit(builder: ir.IRBuilder, x: Value) -> Value:
        return _as_floats(builder, builder.shl(_as_words(builder, x), words.llvm(23)))

    return _emit(floats(floats), emit)


@intrinsic
def frexp(_: Any, vector: Type) -> Intrinsic:
    """(m, n) with vector = m·2ⁿ and √½ ≤ m < √2, for positive normal numbers."""
    root_half = 0x3F3504F3

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Value:
        bits = _as_words(builder, arguments[0])
        n = builder.ashr(builder.sub(bits, words.llvm(root_half)), words.llvm(23))
        m = _as_floats(builder, builder.sub(bits, builder.shl(n, words.llvm(23))))
        pair = m, builder.sitofp(n, floats.llvm)
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(floats, 2)(floats), codegen


@intrinsic
def max_abs(_: Any, largest: Type, vector: Type) -> Intrinsic:
    """max(largest, |vector|). It compares the bits as integers, among which NaN is the largest."""

    def emit(builder: ir.IRBuilder, a: Value, b: Value) -> Value:
        a, b = _as_words(builder, a), builder.and_(_as_words(builder, b), words.llvm(0x7FFFFFFF))
        return _as_floats(builder, builder.select(builder.icmp_signed(">", a, b), a, b))

    return _emit(floats(floats, floats), emit)


@intrinsic
def swap_neighbours(_: Any, vector: Type) -> Intrinsic:
    """Lanes 1, 0, 3, 2 and so on."""
    order = [lane ^ 1 for lane in range(LANES)]
    return _emit(floats(floats), lambda builder, x: _shuffle(builder, x, x, order))


@intrinsic
def hadamard(_: Any, vector: Type) -> Intrinsic:
    """The product with Sylvester's 16 × 16 matrix of ±1, whose rows are orthogonal."""

    def emit(builder: ir.IRBuilder, x: Value) -> Value:
        for bit in (1, 2, 4, 8):
            partner = _shuffle(builder, x, x, (lane ^ bit for lane in range(LANES)))
            signs = floats.llvm([-1.0 if lane & bit else 1.0 for lane in range(LANES)])
            x = _fma(builder, x, signs, partner)
        return x

    return _emit(floats(floats), emit)


def _across_lanes(combine: Callable[..., Value]) -> Callable:
    """A reduction that, if `enabled`, leaves in every lane the result over all of them."""

    def emit(builder: ir.IRBuilder, vector: Value, enabled: Value) -> Value:
        before = builder.block
        with builder.if_then(enabled):
            reduced, width = vector, LANES
            while width := width // 2:
                low = _shuffle(builder, reduced, reduced, range(width))
                high = _shuffle(builder, reduced, reduced, range(width, 2 * width))
                reduced = combine(builder, low, high)
            reduced, inside = _shuffle(builder, reduced, reduced, [0] * LANES), builder.block
        result = builder.phi(vector.type)
        result.add_incoming(vector, before)
        result.add_incoming(reduced, inside)
        return result

    @intrinsic
    def reduction(_: Any, vector: Type, enabled: Type) -> Intrinsic:
        return _emit(vector(vector, types.boolean), emit)

    return reduction


sum_lanes = _across_lanes(ir.IRBuilder.fadd)
max_lanes = _across_lanes(_larger)
min_lanes = _across_lanes(_smaller)


# Memory. Offsets and strides count elements, as torch's do.


def _cast_address(target: Type) -> Intrinsic:
    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Value:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return target, codegen


@intrinsic
def numbers_at(_: Any, address: Type, dtype: Type) -> Intrinsic:
    """A pointer to numbers of a NumPy dtype."""
    return _cast_address(types.CPointer(dtype.dtype)(types.intp, dtype))


@intrinsic
def vectors_at(_: Any, address: Type, dtype: Type) -> Intrinsic:
    """A pointer to aligned vectors that hold a NumPy dtype without loss."""
    return _cast_address(types.CPointer(_vector_holding(dtype.dtype))(types.intp, dtype))


@intrinsic
def advance(_: Any, pointer: Type, offset: Type) -> Intrinsic:
    return _emit(pointer(pointer, types.intp), lambda builder, p, i: builder.gep(p, [i]))


@intrinsic
def prefetch(_: Any, pointer: Type, offset: Type) -> Intrinsic:
    """Ask for a cache line. Any address will do: a prefetch never faults."""

    def emit(builder: ir.IRBuilder, start: Value, index: Value) -> None:
        address = builder.bitcast(builder.gep(start, [index]), cgutils.voidptr_t)
        read, keep, data = (cgutils.int32_t(option) for option in (0, 3, 1))
        shape = ir.FunctionType(ir.VoidType(), [address.type] + [cgutils.int32_t] * 3)
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, read, keep, data])

    return _emit(types.void(pointer, types.intp), emit)


def _read(builder: ir.IRBuilder, start: Value, offset: Value, count: int) -> Value:
    run = ir.VectorType(start.type.pointee, count).as_pointer()
    return builder.load(builder.bitcast(builder.gep(start, [offset]), run), align=1)


def _cpu_converts_float16() -> bool:
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return "+f16c" in features or triple.startswith(("aarch64", "arm64"))


def _widen(builder: ir.IRBuilder, raw: Value, dtype: Type) -> Value:
    """16-bit floats as float32, and any others as they are."""
    if dtype not in (FLOAT16, BFLOAT16):
        return raw
    # On other CPUs, LLVM would call a library function that Numba does not link.
    if dtype == FLOAT16 and _cpu_converts_float16():
        return builder.fpext(builder.bitcast(raw, ir.VectorType(ir.HalfType(), LANES)), floats.llvm)
    bits = builder.shl(builder.zext(raw, words.llvm), words.llvm(16))
    if dtype == BFLOAT16:
        return _as_floats(builder, bits)
    # The sign, three zeros, then float16's exponent and fraction: the value over 2¹¹².
    moved = builder.and_(builder.ashr(bits, words.llvm(3)), words.llvm(~0x70000000))
    finite = builder.fmul(_as_floats(builder, moved), floats.llvm(2.0**112))
    exponent = builder.and_(moved, words.llvm(0x0F800000))
    inf_or_nan = builder.icmp_signed("==", exponent, words.llvm(0x0F800000))
    special = _as_floats(builder, builder.or_(moved, words.llvm(0x70000000)))
    return builder.select(inf_or_nan, special, finite)


@intrinsic
def load(_: Any, pointer: Type, offset: Type) -> Intrinsic:
    """pointer[offset + lane]."""

    def emit(builder: ir.IRBuilder, start: Value, index: Value) -> Value:
        return _widen(builder, _read(builder, start, index, LANES), pointer.dtype)

    return _emit(_vector_holding(pointer.dtype)(pointer, types.intp), emit)


@intrinsic
def gather(_: Any, pointer: Type, stride: Type, count: Type) -> Intrinsic:
    """pointer[lane · stride]. Lanes from `count` on repeat the last that exists."""

    def emit(builder: ir.IRBuilder, start: Value, step: Value, limit: Value) -> Value:
        raw = ir.VectorType(start.type.pointee, LANES)(ir.Undefined)
        last = builder.sub(limit, limit.type(1))
        for lane in map(limit.type, range(LANES)):
            index = builder.select(builder.icmp_signed("<", lane, last), lane, last)
            value = builder.load(builder.gep(start, [builder.mul(index, step)]), align=1)
            raw = builder.insert_element(raw, value, lane)
        return _widen(builder, raw, pointer.dtype)

    return _emit(_vector_holding(pointer.dtype)(pointer, types.intp, types.intp), emit)


@intrinsic
def load_columns(_: Any, pointer: Type, stride: Type) -> Intrinsic:
    """Four vectors, of which the j-th is pointer[lane · stride + j]."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Value:
        start, step = arguments

        def join(a: Value, b: Value) -> Value:
            return _shuffle(builder, a, b, range(2 * a.type.count))

        def interleave(a: Value, b: Value, pattern: tuple[int, ...]) -> Value:
            # The same pattern in each group of four lanes is one cheap shuffle on any CPU.
            return _shuffle(builder, a, b, (g + i for g in range(0, LANES, 4) for i in pattern))

        rows = [_read(builder, start, builder.mul(step, step.type(i)), 4) for i in range(LANES)]
        stacks = (join(join(*rows[i:8:4]), join(*rows[i + 8 :: 4])) for i in range(4))
        a, b, c, d = (_widen(builder, stack, pointer.dtype) for stack in stacks)
        columns = [
            interleave(interleave(a, b, singles), interleave(c, d, singles), pairs)
            for singles in ((0, 16, 1, 17), (2, 18, 3, 19))
            for pairs in ((0, 1, 16, 17), (2, 3, 18, 19))
        ]
        return context.make_tuple(builder, signature.return_type, columns)

    return types.UniTuple(_vector_holding(pointer.dtype), 4)(pointer, types.intp), codegen


@intrinsic
def store(_: Any, pointer: Type, vector: Type, count: Type) -> Intrinsic:
    """Write the first `count` lanes to a float32 pointer."""

    def emit(builder: ir.IRBuilder, start: Value, x: Value, limit: Value) -> None:
        with builder.if_else(builder.icmp_signed("==", limit, limit.type(LANES))) as (whole, part):
            with whole:
                builder.store(x, builder.bitcast(start, x.type.as_pointer()), align=1)
            with part, cgutils.for_range(builder, limit) as lane:
                value = builder.extract_element(x, lane.index)
                builder.store(value, builder.gep(start, [lane.index]))

    return _emit(types.void(pointer, floats, types.intp), emit)


@intrinsic
def store_rounded(_: Any, pointer: Type, offset: Type, vector: Type) -> Intrinsic:
    """Write all lanes from pointer[offset] on, as float32, bfloat16 or the nearest uint8."""

    def emit(builder: ir.IRBuilder, start: Value, index: Value, x: Value) -> None:
        if pointer.dtype == BFLOAT16:
            bits = builder.add(_as_words(builder, x), words.llvm(0x8000))
            x = builder.lshr(bits, words.llvm(16))
        elif pointer.dtype == types.uint8:  # The sum holds the whole number in its lowest bits.
            x = _as_words(builder, builder.fadd(x, floats.llvm(2.0**23)))
        if pointer.dtype != types.float32:
            x = builder.trunc(x, ir.VectorType(start.type.pointee, LANES))
        target = builder.bitcast(builder.gep(start, [index]), x.type.as_pointer())
        builder.store(x, target, align=1)

    return _emit(types.void(pointer, types.intp, floats), emit)
