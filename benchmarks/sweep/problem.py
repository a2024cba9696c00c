"""What one cell asks everyone to compute, and the seeded choice of its sizes and values."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import torch

from tilejit.dtypes import ARRAY_NAMES

TYPES = {str(ours): getattr(torch, theirs) for ours, theirs in ARRAY_NAMES.items()}
TYPE_NAMES = {theirs: ours for ours, theirs in TYPES.items()}
FLOATS = ("f32", "f32", "bf16", "f16")  # A type that is repeated is drawn more often.
NUMBERS = (*FLOATS, "i32", "i8", "i16", "i64")
LAYOUTS = ("dense", "transposed", "strided")
# The least and the most elements of a matrix, as powers of two.
SIZES = {"small": (15, 17), "large": (20, 22)}

# Takes the inputs in their order, and gives one result or a tuple of them.
Way: TypeAlias = Callable[..., Any]


class Quantized(NamedTuple):
    format: str
    shape: tuple[int, ...]  # In values.
    stored: torch.Tensor  # Dense bytes.
    decoded: torch.Tensor


@dataclass
class Problem:
    body: str  # Graph text after the inputs. A lone expression is the one output.
    inputs: dict[str, torch.Tensor | Quantized]
    pytorch: Sequence[Way]
    numpy: Sequence[Way] = ()
    # Gives the right results from float64 inputs. The default is PyTorch's first way.
    reference: Way | None = None
    tolerance: float = 0  # Beyond the rounding of a result's type, as a share of its largest value.

    def declarations(self) -> list[str]:
        return [
            f"{name}: {it.format if isinstance(it, Quantized) else TYPE_NAMES[it.dtype]}"
            f"{list(it.shape)}"
            for name, it in self.inputs.items()
        ]

    def graph(self) -> str:
        body = self.body if "output" in self.body else f"output y = {self.body}"
        return "\n".join([*(f"input {each}" for each in self.declarations()), body])


class Draw:
    """One cell's random choices. They depend on nothing but its arguments."""

    def __init__(self, seed: int, name: str, types: Sequence[str], layout: str, size: str) -> None:
        self.random = random.Random(f"{seed} {name} {layout} {size}")
        self.generator = torch.Generator().manual_seed(self.random.getrandbits(63))
        self.dtype = self.random.choice(types)
        self.layout = self.random.choice(("padded", "stepped")) if layout == "strided" else layout
        self.large = size == "large"
        self._odd = self.random.random() < 0.5
        bits = self.random.randint(*SIZES[size])
        width_bits = self.random.randint(4, bits - 4)
        self.m, self.n = self.about(1 << bits - width_bits), self.about(1 << width_bits)
        self.step = random.Random(f"{seed} {name} {size}").choice((2, 3, 5))  # If it is stepped.

    def about(self, power_of_two: int) -> int:
        """That size, or in a cell of odd sizes one that is near it."""
        if not self._odd:
            return power_of_two
        return self.random.randint(power_of_two * 5 // 8, power_of_two * 5 // 4) | 1

    def dense(self, *shape: int, dtype: str | None = None, positive: bool = False) -> torch.Tensor:
        wanted = TYPES[dtype or self.dtype]
        values = torch.empty(shape).uniform_(0.1 if positive else -3, 3, generator=self.generator)
        if wanted == torch.bool:
            return values > 0
        return (values if wanted.is_floating_point else values * 40).to(wanted)

    def laid_out(self, values: torch.Tensor) -> torch.Tensor:
        """The same values, with their last two axes in the cell's layout."""
        if self.layout == "dense":
            return values
        if self.layout == "transposed":
            return values.mT.contiguous().mT
        *outer, width = values.shape
        if self.layout == "padded":
            return values.new_zeros(*outer, width + 48)[..., :width].copy_(values)
        return values.new_zeros(*outer, self.step * width)[..., :: self.step].copy_(values)

    def matrix(self, dtype: str | None = None, positive: bool = False) -> torch.Tensor:
        return self.laid_out(self.dense(self.m, self.n, dtype=dtype, positive=positive))

    def ids(self, limit: int, *shape: int) -> torch.Tensor:
        return torch.randint(limit, shape, generator=self.generator)

    def permutations(self, rows: int, width: int) -> torch.Tensor:
        return torch.rand(rows, width, generator=self.generator).argsort()


class Case(NamedTuple):
    name: str
    types: Sequence[str]
    make: Callable[[Draw], Problem]
    layouts: Sequence[str] = LAYOUTS
