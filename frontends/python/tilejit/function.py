"""Graphs that can be called."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

from . import _arrays, _native
from ._arrays import Library
from ._stats import Counters, count_in
from .dtypes import BLOCKS, BY_CODE, DType, stored_as
from .engine import Engine, c_string, default_engine
from .errors import BadInputError
from .graph import Graph

_Types: TypeAlias = list[tuple[int, list[int]]]


class TensorType(NamedTuple):
    dtype: DType
    shape: tuple[int, ...]


class Function:
    """A graph, or graph text, that can be called from many threads at once.

    An input is a NumPy array, a PyTorch tensor or anything else that speaks DLPack, and is read in
    place. A list of those stands for their stack, and u8 blocks for a quantized type. Inputs are
    given in the order of their declarations, or by name.
    """

    def __init__(
        self, graph: Graph | str, engine: Engine | None = None, *, name: str | None = None
    ) -> None:
        graph = Graph(graph) if isinstance(graph, str) else graph
        self.engine = engine or default_engine()
        self._native = _native.Function(self.engine._native, graph._native, c_string(name))
        self._declared = {it["name"]: DType(it["dtype"]) for it in graph._describe()["inputs"]}
        self._has_quantized = not BLOCKS.keys().isdisjoint(self._declared.values())
        self.inputs = tuple(self._declared)
        self.outputs = tuple(self._native.outputs())
        count_in(self, self._native)

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Run the graph, without the GIL. Returns its output, or a tuple if it has several.

        The outputs are tensors of the first input's library, unless `out` gives their memory. That
        may be an input which the output updates, as a scatter or a residual sum does. With several
        outputs, `out` is a list, and None in it stands for a new tensor.
        """
        given = self._in_order(inputs, named)
        library, exported = _arrays.library_of(given[0]), self._export(given)
        if out is None:
            outputs = self._run(library, exported)
        else:
            outputs = self._run_into(library, exported, self._listed(out))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def infer(self, /, *inputs: Any, **named: Any) -> list[TensorType]:
        """The types of such a call's outputs. Compiles nothing."""
        types = self._native.infer(self._export(self._in_order(inputs, named)))
        return [TensorType(BY_CODE[code], tuple(shape)) for code, shape in types]

    def prepare(self, /, *inputs: Any, out: Any = None, **named: Any) -> None:
        """Compile or load the code for such a call. Reads no data."""
        self._prepare(self._in_order(inputs, named), out, up_to=False)

    def prepare_up_to(self, /, *inputs: Any, out: Any = None, **named: Any) -> None:
        """The same for every size of each dynamic dimension, up to the one that these have."""
        self._prepare(self._in_order(inputs, named), out, up_to=True)

    def pack(self, /, *inputs: Any, **named: Any) -> list[Any]:
        """The inputs, with a Packed copy in place of each weight that runs faster so."""
        return self._pack(self._in_order(inputs, named), in_place=False)

    def pack_in_place(self, /, *inputs: Any, **named: Any) -> list[Any]:
        """The same with no copy: such a weight is reordered, and only its Packed can read it."""
        return self._pack(self._in_order(inputs, named), in_place=True)

    def counters(self) -> Counters:
        """Totals over the life of this function."""
        return cast(Counters, self._native.counters())

    def expert_rows(self, dispatch: int = 0) -> list[int]:
        """The rows that the graph's dispatch of this number has sent to each expert so far."""
        return self._native.expert_rows(dispatch)

    def _pack(self, inputs: Sequence[Any], in_place: bool) -> list[Any]:
        packings = self._native.packing(self._export(inputs))
        return [
            _arrays.pack(it, name, self._declared[name], packing, in_place) if packing else it
            for it, name, packing in zip(inputs, self.inputs, packings, strict=True)
        ]

    def _in_order(self, inputs: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
        if not named and len(inputs) == len(self.inputs):
            return inputs
        rest = self.inputs[len(inputs) :]
        if len(inputs) > len(self.inputs) or named.keys() != set(rest):
            raise BadInputError(
                f"the graph takes {', '.join(self.inputs)}, but the call gives {len(inputs)} by "
                f"position and {', '.join(named) or 'none'} by name; give each once"
            )
        return [*inputs, *(named[name] for name in rest)]

    def _export(self, inputs: Sequence[Any]) -> list[object]:
        return list(map(_arrays.export, inputs, self.inputs, self._declared.values()))

    def _listed(self, out: Any) -> list[Any]:
        outputs = [*out] if type(out) in (list, tuple) else [out]
        if len(outputs) != len(self.outputs):
            raise BadInputError(
                f"'out' has {len(outputs)} tensors; give one for each of {', '.join(self.outputs)}"
            )
        return outputs

    def _export_outputs(
        self, library: Library, outputs: list[Any], types: _Types, writable: bool = True
    ) -> list[object]:
        """Also replaces each None in `outputs` by a new tensor."""
        exported = []
        for i, (code, shape) in enumerate(types):
            if outputs[i] is None:
                outputs[i] = library.empty(*stored_as(BY_CODE[code], shape))
            exported.append(_arrays.export(outputs[i], self.outputs[i], BY_CODE[code], writable))
        return exported

    def _prepare(self, inputs: Sequence[Any], out: Any, up_to: bool) -> None:
        def outputs(types: _Types) -> list[object]:
            if out is None:
                return []
            library = _arrays.library_of(inputs[0])
            return self._export_outputs(library, self._listed(out), types, writable=False)

        self._native.prepare(self._export(inputs), outputs, up_to)

    def _run(self, library: Library, inputs: list[object]) -> list[Any]:
        outputs: list[Any] = []

        def allocate(types: _Types) -> list[object]:
            if self._has_quantized and any(BY_CODE[code] in BLOCKS for code, _ in types):
                outputs.extend([None] * len(types))
                return self._export_outputs(library, outputs, types)
            for code, shape in types:
                outputs.append(library.empty(BY_CODE[code], shape))
            return list(map(library.export, outputs, self.outputs))

        self._native.call(inputs, allocate, library.openmp, library.threads(), library.stream)
        return outputs

    def _run_into(self, library: Library, inputs: list[object], outputs: list[Any]) -> list[Any]:
        export = partial(self._export_outputs, library, outputs)
        self._native.call(inputs, export, library.openmp, library.threads(), library.stream)
        return outputs
