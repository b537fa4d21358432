"""Objects that Python and kernels share. A kernel gets one as a single pointer, as in C.

Named tuples are passed field by field, which makes deep ones slow to compile and slow to call.
"""

import array
import inspect
import struct
from functools import cache
from hashlib import blake2b
from typing import Any, ClassVar, Self, cast, dataclass_transform

import numpy as np
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_builtin, models, register_model, unbox
from numba.np.numpy_support import from_dtype

from bigLSH.kernels.simd.compiler import inline
from bigLSH.kernels.simd.machine import I64

_SCALARS = {int: ("q", types.int64), float: ("d", types.float64), bool: ("q", types.boolean)}
_ARRAY_WORDS = 4  # its address, and up to three lengths


class _Field:
    """Python reads what it last set, which costs no call."""

    def __init__(self, name: str, kind: Any, word: int) -> None:
        self.name, self.kind, self.word = name, kind, word
        self._packer = struct.Struct(_SCALARS[kind][0]) if kind in _SCALARS else None

    def __set__(self, owner: Any, value: Any) -> None:
        words = owner._words
        if self._packer:
            value = vars(owner)[self.name] = self.kind(value)
            self._packer.pack_into(words, 8 * self.word, value)
            return
        if self.kind is np.ndarray:
            assert value.flags.c_contiguous and value.ndim < _ARRAY_WORDS
            form = value.dtype, value.ndim
            for place, word in enumerate((value.ctypes.data, *value.shape), self.word):
                words[place] = word
        else:
            form, words[self.word] = value._numba_type_, value._address
        assert owner._forms.setdefault(self.name, form) == form, "a field keeps its first type"
        vars(owner)[self.name] = value


class _Variable(_Field):
    """A number that a kernel may have set."""

    def __get__(self, owner: Any, _: type | None = None) -> Any:
        if owner is None or self._packer is None:
            return self
        return self.kind(self._packer.unpack_from(owner._words, 8 * self.word)[0])


@dataclass_transform()
class Struct:
    """Fields are int, float, bool, C-ordered arrays and other structs. Kernels can set them too.

    A kernel that calls a method compiles it: inline, unless it is marked as a `step`.
    """

    _fields: ClassVar[dict[str, _Field]] = {}
    _defaults: ClassVar[dict[str, Any]] = {}
    _size: ClassVar[int] = 0

    def __init_subclass__(cls, is_constant: bool = False) -> None:
        """No kernel sets the numbers of one that `is_constant`."""
        super().__init_subclass__()
        cls._fields, cls._defaults = dict(cls._fields), dict(cls._defaults)
        for name, kind in inspect.get_annotations(cls).items():
            if name in vars(cls):
                cls._defaults[name] = vars(cls)[name]
            field = _Variable if kind in _SCALARS and not is_constant else _Field
            cls._fields[name] = field(name, kind, cls._size)
            cls._size += _ARRAY_WORDS if kind is np.ndarray else 1
            setattr(cls, name, cls._fields[name])

    def __init__(self, *ordered: Any, **named: Any) -> None:
        self._words = array.array("q", bytes(8 * self._size))
        self._address = self._words.buffer_info()[0]
        self._forms: dict[str, Any] = {}
        values = self._defaults | dict(zip(self._fields, ordered, strict=False)) | named
        assert len(values) == len(self._fields)
        for name, field in self._fields.items():
            field.__set__(self, values[name])
        self._numba_type_ = _struct_type(cast(Any, type(self)), tuple(self._forms.items()))

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{name: getattr(self, name) for name in self._fields} | changes)


class _StructType(types.Type):
    def __init__(self, cls: type[Struct], members: dict[str, Any]) -> None:
        self.cls, self.members = cls, members
        digest = blake2b(f"{cls.__module__}{members}".encode(), digest_size=8).hexdigest()
        super().__init__(f"{cls.__name__}_{digest}")


@cache
def _struct_type(cls: type[Struct], forms: tuple[tuple[str, Any], ...]) -> _StructType:
    members = {name: _SCALARS[f.kind][1] for name, f in cls._fields.items() if f.kind in _SCALARS}
    for name, form in forms:
        is_array = isinstance(form, tuple)
        members[name] = types.Array(from_dtype(form[0]), form[1], "C") if is_array else form
    return _StructType(cls, members)


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, owner: Any) -> None:
        super().__init__(manager, owner, I64.as_pointer())


@unbox(_StructType)
def _unbox(_: Any, value: Any, c: Any) -> Any:
    number = c.pyapi.object_getattr_string(value, "_address")
    address = c.pyapi.long_as_longlong(number)
    c.pyapi.decref(number)
    return NativeValue(c.builder.inttoptr(address, I64.as_pointer()))


def _place(builder: Any, owner: Any, base: Any, name: str, stored: Any, more: int = 0) -> Any:
    word = builder.gep(base, [I64(owner.cls._fields[name].word + more)])
    return builder.bitcast(word, stored.as_pointer())


@lower_getattr_generic(_StructType)
def _get(context: Any, builder: Any, owner: Any, base: Any, name: str) -> Any:
    member = owner.members[name]
    if not isinstance(member, types.Array):
        place = _place(builder, owner, base, name, context.get_data_type(member))
        return context.unpack_value(builder, member, place)
    view = context.make_array(member)(context, builder)
    data = builder.load(_place(builder, owner, base, name, view.data.type))
    axes = range(member.ndim)
    shape = [builder.load(_place(builder, owner, base, name, I64, 1 + axis)) for axis in axes]
    strides = [I64(context.get_abi_sizeof(view.data.type.pointee))]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    layout = {"shape": shape, "strides": strides, "itemsize": strides[-1]}
    return context.populate_array(view, data=data, meminfo=None, **layout)._getvalue()


@lower_setattr_generic(_StructType)
def _set(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    (owner, given), base = signature.args, values[0]
    member = owner.members[name]
    value = context.cast(builder, values[1], given, member)
    if not isinstance(member, types.Array):
        place = _place(builder, owner, base, name, context.get_data_type(member))
        context.pack_value(builder, member, value, place)
        return
    view = context.make_array(member)(context, builder, value)
    for more, word in enumerate([view.data, *cgutils.unpack_tuple(builder, view.shape)]):
        builder.store(word, _place(builder, owner, base, name, word.type, more))


@cache
def _method_template(method: Any) -> type:
    compiled = inline(method) if inspect.isfunction(method) else method

    class Call(AbstractTemplate):
        key = compiled

        def generic(self, arguments: Any, keywords: Any) -> Any:
            arguments = (self.this, *arguments)
            called = types.Dispatcher(compiled).get_call_type(self.context, arguments, keywords)
            return called.as_method()

    @lower_builtin(compiled, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_function(types.Dispatcher(compiled), signature)(builder, values)

    return Call


@infer_getattr
class _Members(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, owner: Any, name: str) -> Any:
        if name in owner.members:
            return owner.members[name]
        return types.BoundFunction(_method_template(getattr(owner.cls, name)), owner)
