"""The code in the caller: it fills a frame, and passes it to the site. It holds no address, so Numba can cache it."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.cpython.listobj import ListInstance
from numba.np.arrayobj import populate_array

from ..jit.schedule import WORD
from ..primitives.dtypes import DType
from .failure import Pending
from .form import DEFINITIONS, LIST_ENTRIES, PADDING_WORDS, CallForm, Pattern, word_count
from .frame import ADDRESSES, DESCRIPTION, SCALAR_BYTES, CallFrame, Site

_WORD = ir.IntType(64)
_VALID, _SAME, _ = PADDING_WORDS


def lower_call(
    context: Any, builder: Any, form: CallForm, arguments: dict[str, tuple[Any, Any]], result_type: Any
) -> Any:
    """`arguments` has the type and the value of each one that is not None."""
    form = form._replace(alone="numba_parfor_gufunc" in builder.function.name)
    definition, (problem, _) = DEFINITIONS[form.function], form.sample()
    ranks = result_type.ndim + sum(tensor.rank for tensor in form.inputs)
    caller = _Caller(context, builder, DESCRIPTION + 2 * ranks + sum(map(word_count, form.attributes)))
    site = caller.connect(form)

    if form.out:
        caller.put_array(0, *arguments["out"])
    else:
        caller.position += 2 * result_type.ndim
    for slot, (tensor, declared, desc) in enumerate(zip(form.inputs, definition.tensors, problem.inputs)):
        type_, value = arguments[declared.name]
        if isinstance(type_, types.Array):
            caller.put_array(1 + slot, type_, value)
        else:
            caller.put_scalar(1 + slot, type_, value, desc.dtype if tensor.weak else np.dtype(tensor.dtype))
    for attribute, pattern in zip(definition.attributes, form.attributes):
        if attribute.name in arguments:
            caller.put_attribute(pattern, *arguments[attribute.name])
    if any(step.op == "power" and step.dtype.kind == "i" for step in problem.steps):
        caller.look_for_negatives(*arguments["b"])

    caller.enter(site)
    if form.out:
        return impl_ret_borrowed(context, builder, result_type, arguments["out"][1])
    return caller.new_result(result_type)


def _padding_word(padding: str) -> int:
    return 0 if padding == _VALID else 1 if padding == _SAME else 2


class _Caller:
    def __init__(self, context: Any, builder: Any, words: int) -> None:
        self.context, self.builder = context, builder
        with builder.goto_entry_block():
            self.frame = builder.alloca(_WORD, words)
        self.position = DESCRIPTION
        """Of the description's next word."""
        for name in ("owner", "done", "unusual"):
            builder.store(_WORD(0), self.field(name))

    def word(self, index: int) -> Any:
        return self.builder.gep(self.frame, [_WORD(index)])

    def field(self, name: str) -> Any:
        return self.word(CallFrame._fields.index(name))

    def append(self, value: Any) -> None:
        self.builder.store(value, self.word(self.position))
        self.position += 1

    def put_address(self, target: Any, pointer: Any) -> None:
        self.builder.store(self.builder.ptrtoint(pointer, _WORD), target)

    def unusual_if(self, condition: Any) -> None:
        flag = self.field("unusual")
        self.builder.store(self.builder.or_(self.builder.load(flag), self.builder.zext(condition, _WORD)), flag)

    def fail_if_zero(self, word: Any) -> None:
        with cgutils.if_unlikely(self.builder, cgutils.is_null(self.builder, word)):
            self.context.call_conv.return_user_exc(self.builder, Pending)

    def connect(self, form: CallForm) -> Any:
        """The site's address, which the first call in each process asks Python for. Also fills in the allocator."""
        builder, python = self.builder, self.context.get_python_api(self.builder)
        known, allocator = [cgutils.add_global_variable(builder.module, _WORD, "stridewise.site") for _ in range(2)]
        for each in (known, allocator):
            each.linkage, each.initializer = "internal", _WORD(0)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, builder.load_atomic(known, "acquire", WORD))):
            gil = python.gil_ensure()
            self.put_address(allocator, self.context.nrt.get_nrt_api(builder))
            module = python.import_module(self.context.insert_const_string(builder.module, f"{__package__}.sites"))
            with builder.if_then(cgutils.is_not_null(builder, module)):
                text = python.string_from_string(self.context.insert_const_string(builder.module, form.text()))
                address = python.call_method(module, "connect", [text])
                with builder.if_then(cgutils.is_not_null(builder, address)):
                    builder.store_atomic(python.long_as_longlong(address), known, "release", WORD)
                for each in (address, text, module):
                    python.decref(each)
            python.err_clear()
            python.gil_release(gil)
        site = builder.load_atomic(known, "acquire", WORD)
        self.fail_if_zero(site)
        builder.store(builder.load(allocator), self.field("allocator"))
        return site

    def put_array(self, place: int, type_: Any, value: Any) -> None:
        builder, array = self.builder, self.context.make_array(type_)(self.context, self.builder, value)
        self.put_address(self.word(ADDRESSES + place), array.data)
        shape = cgutils.unpack_tuple(builder, array.shape, type_.ndim)
        for size in shape:
            self.append(size)
        for size, stride in zip(shape, cgutils.unpack_tuple(builder, array.strides, type_.ndim)):
            self.append(builder.select(builder.icmp_signed(">", size, _WORD(1)), stride, _WORD(0)))

    def put_scalar(self, place: int, type_: Any, value: Any, dtype: DType) -> None:
        context, builder = self.context, self.builder
        source, target = types.unliteral(type_), numba.from_dtype(dtype)
        value = context.cast(builder, value, type_, source)
        if isinstance(source, types.Integer) and isinstance(target, types.Integer):
            compare = builder.icmp_signed if source.signed else builder.icmp_unsigned
            self.unusual_if(compare("<", value, value.type(max(source.minval, target.minval))))
            self.unusual_if(compare(">", value, value.type(min(source.maxval, target.maxval))))
        # NumPy takes a Python integer to any float by way of a double.
        way = types.float64 if isinstance(source, types.Integer) and dtype.kind in "fc" else source
        converted = context.cast(builder, context.cast(builder, value, source, way), way, target)
        space = cgutils.alloca_once(builder, ir.ArrayType(_WORD, 2 * SCALAR_BYTES // WORD))
        for offset, kind, number in ((0, target, converted), (SCALAR_BYTES, source, value)):
            pointer = cgutils.pointer_add(builder, space, offset, context.get_data_type(kind).as_pointer())
            context.pack_value(builder, kind, number, pointer)
        self.put_address(self.word(ADDRESSES + place), space)

    def put_attribute(self, pattern: Pattern, type_: Any, value: Any) -> None:
        context, builder, (kind, *parts) = self.context, self.builder, pattern
        if kind in ("integer", "unsigned"):
            self.append(context.cast(builder, value, type_, types.int64))
        elif kind in ("real", "complex"):
            number = context.cast(builder, value, type_, types.complex128)
            for part in range(word_count(pattern)):
                self.append(builder.bitcast(builder.extract_value(number, part), _WORD))
        elif kind == "padding":
            self.append(context.compile_internal(builder, _padding_word, types.int64(type_), [value]))
        elif kind == "tuple":
            for index, (part, entry_type) in enumerate(zip(parts, type_)):
                self.put_attribute(part, entry_type, builder.extract_value(value, index))
        elif kind == "list":
            entries = ListInstance(context, builder, type_, value)
            self.append(entries.size)
            for index in range(LIST_ENTRIES):
                for ahead in range(word_count(parts[0])):
                    builder.store(_WORD(0), self.word(self.position + ahead))
                with builder.if_then(builder.icmp_signed("<", _WORD(index), entries.size)):
                    self.put_attribute(parts[0], type_.dtype, entries.getitem(_WORD(index)))

    def look_for_negatives(self, type_: Any, value: Any) -> None:
        context, builder = self.context, self.builder

        def look_at(element: Any, number: Any) -> None:
            if getattr(element, "signed", False):
                self.unusual_if(builder.icmp_signed("<", number, number.type(0)))

        if not isinstance(type_, types.Array):
            return look_at(type_, value)
        array = context.make_array(type_)(context, builder, value)
        with cgutils.loop_nest(builder, cgutils.unpack_tuple(builder, array.shape, type_.ndim), _WORD) as index:
            pointer = cgutils.get_item_pointer(context, builder, type_, array, index)
            look_at(type_.dtype, context.unpack_value(builder, type_.dtype, pointer, align=1))

    def enter(self, site: Any) -> None:
        builder = self.builder
        builder.store(site, self.field("site"))
        entry, python = [_WORD(WORD * Site._fields.index(name)) for name in ("entry", "python")]
        offset = builder.select(cgutils.is_null(builder, builder.load(self.field("unusual"))), entry, python)
        code = builder.load_atomic(builder.inttoptr(builder.add(site, offset), _WORD.as_pointer()), "acquire", WORD)
        takes_frame = ir.FunctionType(ir.VoidType(), [self.frame.type])
        builder.call(builder.inttoptr(code, takes_frame.as_pointer()), [self.frame])
        self.fail_if_zero(builder.load(self.field("done")))

    def new_result(self, type_: Any) -> Any:
        context, builder, rank = self.context, self.builder, type_.ndim
        array = context.make_array(type_)(context, builder)
        dims = [builder.load(self.word(DESCRIPTION + index)) for index in range(2 * rank)]
        populate_array(
            array,
            data=builder.inttoptr(builder.load(self.word(ADDRESSES)), array.data.type),
            shape=dims[:rank],
            strides=dims[rank:],
            itemsize=context.get_abi_sizeof(context.get_data_type(type_.dtype)),
            meminfo=builder.inttoptr(builder.load(self.field("owner")), array.meminfo.type),
        )
        return array._getvalue()
