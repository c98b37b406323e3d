"""A second device for a machine without a GPU. Its tensors wrap CPU ones.

It refuses to mix devices where CUDA would, and notes each transfer. Importing this module
registers the device for the rest of the process, so tests do that in a subprocess.
"""

from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from outrider.settings import running

NAME, aten = "standin", torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
WAITING = (aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal)

transfers = Counter()  # "upload", "blocking upload" and "read"


class Remote(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        own = cls._make_wrapper_subclass(
            cls, inner.shape, **layout, dtype=inner.dtype, device=f"{NAME}:0"
        )
        own.inner = inner
        return own

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), keywords=None):
        return run(operation, arguments, keywords or {})

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        self.inner = other.inner

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"{self.inner} on {NAME}"


def run(operation, arguments, keywords):
    tensors = [e for e in tree_leaves((arguments, keywords)) if isinstance(e, torch.Tensor)]
    remote = [each for each in tensors if isinstance(each, Remote)]
    target = keywords.get("device")
    ends_there = torch.device(target).type == NAME if target else bool(remote)
    if not (remote or ends_there):
        return operation(*arguments, **keywords)

    kind, local = operation.overloadpacket, [e for e in tensors if not isinstance(e, Remote)]
    if kind in COPIES:
        source = arguments[kind is aten.copy_]
        ends_there = isinstance(arguments[0], Remote) if kind is aten.copy_ else ends_there
        is_quick = keywords.get("non_blocking") or any(arguments[2:])
        if isinstance(source, Remote) != ends_there:
            transfers[
                "read" if not ends_there else "upload" if is_quick else "blocking upload"
            ] += 1
    elif kind in INDEXING and isinstance(arguments[0], Remote):
        transfers["blocking upload"] += sum(each.dim() > 0 for each in local)
        transfers["read"] += any(e is not None and e.dtype == torch.bool for e in arguments[1])
    elif remote and any(each.dim() for each in local):
        raise RuntimeError(f"{operation} was given tensors on both {NAME} and the CPU")
    transfers["read"] += kind in WAITING

    given = {id(each.inner): each for each in remote} if operation._schema.is_mutable else {}
    arguments, keywords = tree_map(unwrap, (arguments, keywords))
    result = operation(*arguments, **keywords | ({"device": "cpu"} if target else {}))

    def wrap(value):
        if not (ends_there and isinstance(value, torch.Tensor)):
            return value
        return given[id(value)] if id(value) in given else Remote(value)

    return tree_map(wrap, result)


def unwrap(value):
    return value.inner if isinstance(value, Remote) else value


def gru_cell(x, h, *weights):
    (r, z, n), (hr, hz, hn) = (each.chunk(3, 1) for each in gates(x, h, *weights))
    return torch.lerp((n + (r + hr).sigmoid() * hn).tanh(), h, (z + hz).sigmoid())


def lstm_cell(x, state, *weights):
    i, f, g, o = sum(gates(x, state[0], *weights)).chunk(4, 1)
    cell = f.sigmoid() * state[1] + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


def gates(x, h, x_weight, h_weight, x_bias, h_bias):
    return x @ x_weight.T + x_bias, h @ h_weight.T + h_bias


def on_device(own, usual):
    return lambda x, *more: (own if isinstance(x, Remote) else usual)(x, *more)


for _cell in (gru_cell, lstm_cell):  # torch has the fused ones only for real GPUs
    setattr(torch._VF, _cell.__name__, on_device(_cell, getattr(torch, _cell.__name__)))
_setup_privateuseone_for_python_backend(NAME)
torch.__future__.set_overwrite_module_params_on_conversion(True)
running.DEVICE_NAMES += f"|{NAME}"
_library = torch.library.Library("aten", "IMPL", "PrivateUse1")
_library.impl(
    "_copy_from", lambda source, target, *_: run(aten.copy_.default, (target, source), {})
)
for _making in (aten.empty.memory_format, aten.empty_strided.default):
    _library.impl(_making, lambda *given, own=_making, **keywords: run(own, given, keywords))
