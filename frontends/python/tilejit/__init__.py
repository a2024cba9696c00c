"""A JIT for fused mixture-of-experts kernels, on CPUs and Ascend.

tilejit.torch makes a graph an op of PyTorch, and tilejit.transformers runs models on it.
"""

from . import _native
from ._arrays import Packed as Packed
from ._checkpoints import from_checkpoint as from_checkpoint
from ._stats import Counters as Counters
from ._stats import Stats as Stats
from ._stats import stats as stats
from .dtypes import DType as DType
from .engine import Engine as Engine
from .engine import default_engine as default_engine
from .engine import set_default_engine as set_default_engine
from .errors import BadInputError as BadInputError
from .errors import Error as Error
from .errors import FaultError as FaultError
from .errors import OutOfMemoryError as OutOfMemoryError
from .errors import RefusedError as RefusedError
from .function import Function as Function
from .function import TensorType as TensorType
from .graph import Graph as Graph
from .graph import Value as Value
from .ops import *  # noqa: F403

__version__ = _native.version()

f32, f16, bf16 = DType.f32, DType.f16, DType.bf16
i8, i16, i32, i64, u8, boolean = DType.i8, DType.i16, DType.i32, DType.i64, DType.u8, DType.boolean
# Generated: the quantized types, by ./dev generate.
q8_0 = DType.q8_0
q4_0 = DType.q4_0
q4_k = DType.q4_k
mxfp4 = DType.mxfp4
i4 = DType.i4
e2m1 = DType.e2m1
e4m3 = DType.e4m3
e8m0 = DType.e8m0
q4_1 = DType.q4_1
q5_0 = DType.q5_0
q5_1 = DType.q5_1
q2_k = DType.q2_k
q3_k = DType.q3_k
q5_k = DType.q5_k
q6_k = DType.q6_k
iq4_nl = DType.iq4_nl
iq4_xs = DType.iq4_xs
iq2_xxs = DType.iq2_xxs
iq2_xs = DType.iq2_xs
iq2_s = DType.iq2_s
iq3_xxs = DType.iq3_xxs
iq3_s = DType.iq3_s
iq1_s = DType.iq1_s
iq1_m = DType.iq1_m
tq1_0 = DType.tq1_0
tq2_0 = DType.tq2_0
nvfp4 = DType.nvfp4
q1_0 = DType.q1_0
q2_0 = DType.q2_0
# End of generated lines.
