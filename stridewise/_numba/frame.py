"""The words that a compiled caller and its site exchange. To change what the caller sees, raise `form.VERSION`."""

from typing import NamedTuple

from ..jit.schedule import Address

MAX_INPUTS, MAX_HELPERS = 3, 10
SCALAR_BYTES = 16
"""A weak scalar's address has its value as the kernels take it, and this far on as the caller gave it."""


class CallFrame(NamedTuple):
    """One call, on the caller's stack.

    It is followed by the addresses of the result and of `MAX_INPUTS` inputs, and then by the description: the shape
    and byte strides of the result and of each input, with 0 for the stride of a size-1 dim, and the attributes' words.
    Without `out`, the site fills in the result's address, shape and strides.
    """

    site: Address
    allocator: Address
    owner: Address
    """Numba's reference to the memory of a new result."""
    done: int
    """Set by the site, unless the call has failed."""
    unusual: int
    """Whether a value is one that no kernel takes: a scalar out of range, or a negative integer exponent."""
    hash: int
    """Left by the router for Python."""


class Site(NamedTuple):
    """What calls of one form share. Callers read only the first two fields, which like the third take a frame.

    It is followed by the addresses of up to `MAX_HELPERS` kernels that the one at `entry` calls.
    """

    entry: Address
    python: Address
    router: Address
    table: Address
    templates: Address
    """A word with the newest `TemplateLink`, or 0. Each choice of implementations and threads has such a word, so this
    also stands for the settings in force. It is 0 until Python has looked those up, and while they log or verify."""
    inputs: int
    allocates: int
    key_start: int
    """In bytes. The description up to here is that of a new result, and so not the caller's to give."""
    attributes_start: int
    key_stop: int


class Allocator(NamedTuple):
    """Numba's NRT_api_functions."""

    allocate: Address
    allocate_external: Address
    manage_memory: Address
    acquire: Address
    release: Address
    get_data: Address


ADDRESSES = len(CallFrame._fields)
DESCRIPTION = ADDRESSES + 1 + MAX_INPUTS
"""Where those start, in words."""
