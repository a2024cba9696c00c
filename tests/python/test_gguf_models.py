"""A GGUF file gives the expert block that llama.cpp runs, or a refusal that names the cause."""

import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from safetensors.numpy import load_file

from checkpoints import TOOL
from gguf_files import Tensor, plain, random_weight, write_gguf

HIDDEN, INNER, SHARED_INNER, EXPERTS, K, TOKENS = 64, 128, 192, 12, 3, 20
LAYERS, LAYER = 12, 1  # The names of layer 11 start as those of layer 1 do.
TOLERANCE = 1e-4  # Of f32 sums against float64, as a ratio of a token's L2 norms.


@dataclass(frozen=True)
class Block:
    """The arguments of llama.cpp's build_moe_ffn, and the shared expert."""

    gating: str = "softmax"
    norm: bool = True
    scale: float = 1
    groups: tuple[int, int] | None = None
    routing_bias: bool = False
    shared: bool = False
    shared_gate: bool = False
    gpt_oss: bool = False


# Every file has these keys, so that a model that llama.cpp runs without them must ignore them.
ROUTING_KEYS = {"expert_weights_scale": 2.5, "expert_weights_norm": True, "expert_gating_func": 2}
QWEN_NEXT = Block(shared=True, shared_gate=True)
V3 = Block("sigmoid", scale=2.5, routing_bias=True, shared=True)
BLOCKS = {
    "bailingmoe": Block(scale=2.5, shared=True),
    "bailingmoe2": V3,
    "deepseek": Block(norm=False, scale=2.5, shared=True),
    "deepseek2": V3,
    "deepseek32": V3,
    "dots1": V3,
    "ernie4_5-moe": Block(routing_bias=True, shared=True),
    "glm-dsa": V3,
    "glm4moe": V3,
    "gpt-oss": Block("softmax_of_chosen", norm=False, gpt_oss=True),
    "granitehybrid": Block(shared=True),
    "granitemoe": Block(),
    "hunyuan-moe": Block(shared=True),
    "kimi-linear": V3,
    "lfm2moe": Block("sigmoid", routing_bias=True),
    "llama": Block(),
    "minimax-m2": Block("sigmoid", routing_bias=True),
    "mistral4": V3,
    "olmoe": Block(norm=False),
    "qwen2moe": replace(QWEN_NEXT, norm=False),
    "qwen35moe": QWEN_NEXT,
    "qwen3moe": Block(),
    "qwen3next": QWEN_NEXT,
    "qwen3vlmoe": Block(),
}


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum()


class Model:
    """One layer's tensors, by their names after "blk.N.", and the keys after the architecture."""

    def __init__(self, work: Path, architecture: str, dtype: str = "f32", **changes: Any) -> None:
        self.work, self.path = work, work / "model.gguf"
        self.architecture = architecture
        self.block = block = replace(BLOCKS[architecture], **changes)
        self.rng = rng = np.random.default_rng(1)
        self.x = rng.normal(size=(TOKENS, HIDDEN)).astype("f4") * (4 if block.gpt_oss else 1)
        np.save(work / "x.npy", self.x)
        self.file_keys: dict[str, Any] = {"general.architecture": architecture}
        self.keys: dict[str, Any] = ROUTING_KEYS | {
            "block_count": LAYERS,
            "embedding_length": HIDDEN,
            "expert_count": EXPERTS,
            "expert_used_count": K,
        }
        self.tensors = {
            "ffn_norm.weight": random_weight(rng, (HIDDEN,)),
            "ffn_gate_inp.weight": random_weight(rng, (EXPERTS, HIDDEN)),
        }
        self.add_mlp("exps", (EXPERTS,), INNER, dtype)
        if block.shared:
            self.keys["expert_shared_count"] = 1
            self.add_mlp("shexp", (), SHARED_INNER, dtype)
        if block.shared_gate:
            self.tensors["ffn_gate_inp_shexp.weight"] = random_weight(rng, (HIDDEN,))
        if block.routing_bias:
            self.tensors["exp_probs_b.bias"] = random_weight(rng, (EXPERTS,))
        if block.gpt_oss:
            for name in ("gate_inp", "gate_exps", "up_exps", "down_exps"):
                rows = self.tensors[f"ffn_{name}.weight"].values.shape[:-1]
                self.tensors[f"ffn_{name}.bias"] = random_weight(rng, rows)

    def add_mlp(self, suffix: str, experts: tuple[int, ...], inner: int, dtype: str) -> None:
        shapes = {"gate": (inner, HIDDEN), "up": (inner, HIDDEN), "down": (HIDDEN, inner)}
        for name, shape in shapes.items():
            self.add_weight(f"ffn_{name}_{suffix}", (*experts, *shape), dtype)

    def add_weight(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        self.tensors[f"{name}.weight"] = random_weight(self.rng, shape, dtype)
        if dtype == "nvfp4":
            for part in ("scale", "input_scale"):
                self.tensors[f"{name}.{part}"] = plain(
                    self.rng.uniform(0.01, 0.05, shape[:-2] or 1)
                )

    def set(self, **keys: Any) -> None:
        """Change keys. None removes one."""
        self.keys = {key: it for key, it in (self.keys | keys).items() if it is not None}

    def contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        keys = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        tensors = {f"blk.{LAYER}.{name}": tensor for name, tensor in self.tensors.items()}
        for other in ("blk.0.ffn_down.weight", "blk.11.ffn_down.weight"):
            tensors[other] = plain([0])
        return self.file_keys | keys, tensors

    def save(self) -> Path:
        return write_gguf(self.path, *self.contents())

    def save_split(self) -> list[Path]:
        """Write the keys to the first part alone, and the shared expert to the last."""
        keys, tensors = self.contents()
        shared = {name: tensors.pop(name) for name in list(tensors) if "shexp" in name}
        split = {
            "split.count": np.uint16(3),
            "split.tensors.count": np.int32(len(tensors | shared)),
        }
        parts = [(keys | split, {}), (split, tensors), (split, shared)]
        return [
            write_gguf(self.work / f"m-{i:05}-of-00003.gguf", *part)
            for i, part in enumerate(parts, 1)
        ]

    def linear(self, name: str, x: Any, *expert: int) -> Any:
        y = self.tensors[f"ffn_{name}.weight"].values[expert] @ x
        if scale := self.tensors.get(f"ffn_{name}.scale"):
            y = y * scale.values[expert]
        if bias := self.tensors.get(f"ffn_{name}.bias"):
            y = y + bias.values[expert]
        return y

    def mlp(self, suffix: str, x: Any, *expert: int) -> Any:
        if f"ffn_gate_up_{suffix}.weight" in self.tensors:
            gate, up = np.split(self.linear(f"gate_up_{suffix}", x, *expert), 2)
        else:
            gate, up = (self.linear(f"{name}_{suffix}", x, *expert) for name in ("gate", "up"))
        if self.block.gpt_oss:
            gate = np.minimum(gate, 7)
            hidden = gate * sigmoid(1.702 * gate) * (np.clip(up, -7, 7) + 1)
        else:
            hidden = gate * sigmoid(gate) * up
        return self.linear(f"down_{suffix}", hidden, *expert)

    def token(self, x: Any) -> Any:
        block, logits = self.block, self.linear("gate_inp", x)
        scores = {
            "softmax": softmax(logits),
            "sigmoid": sigmoid(logits),
            "softmax_of_chosen": logits,
            "sqrt_softplus": np.sqrt(np.logaddexp(0, logits)),
        }[block.gating]
        merits = scores + (self.tensors["exp_probs_b.bias"].values if block.routing_bias else 0)
        if block.groups:
            count, kept = block.groups
            grouped = merits.reshape(count, -1)
            grouped[np.argsort(np.sort(grouped)[:, -2:].sum(1))[:-kept]] = -np.inf
        chosen = np.argsort(merits)[-K:]
        weights = softmax(scores[chosen]) if block.gating == "softmax_of_chosen" else scores[chosen]
        weights = weights / (weights.sum() if block.norm else 1) * block.scale
        y = sum(weight * self.mlp("exps", x, e) for weight, e in zip(weights, chosen, strict=True))
        if block.shared:
            gate = sigmoid(self.linear("gate_inp_shexp", x)) if block.shared_gate else 1
            y = y + gate * self.mlp("shexp", x)
        return y

    def tool(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [TOOL, *arguments], capture_output=True, text=True, check=False, cwd=self.work
        )

    def output(self, *arguments: str | Path) -> str:
        done = self.tool(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def check(self, *source: str | Path, target: str = "eigen") -> None:
        """Run `source`, which is by default this model's layer, and compare with NumPy."""
        source = source or (self.save(), f"--layer={LAYER}")
        self.output("run", *source, "--in=x.npy", "--out=y", "--target", target, "--fallback=never")
        got = load_file(self.work / "y")["y"]
        wanted = np.array([self.token(x) for x in self.x.astype(np.float64)])
        errors = np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
        assert errors.max() < TOLERANCE

    def refusal(self, path: Path | None = None, layer: int | None = LAYER) -> str:
        source = [str(path or self.save()), *([] if layer is None else [f"--layer={layer}"])]
        done = self.tool("graph", *source)
        assert done.returncode in (2, 3), done.stdout
        assert self.tool("run", *source, "--random=1", "--dim=tokens=1").stderr == done.stderr
        return done.stderr


@pytest.mark.parametrize("architecture", BLOCKS)
def test_each_architecture(tmp_path: Path, architecture: str) -> None:
    Model(tmp_path, architecture).check()


@pytest.mark.parametrize("architecture", BLOCKS)
def test_each_architecture_without_the_routing_keys(tmp_path: Path, architecture: str) -> None:
    model = Model(tmp_path, architecture, scale=1)
    model.set(**dict.fromkeys(ROUTING_KEYS))
    if architecture in ("bailingmoe", "deepseek2", "mistral4"):
        model.block = replace(model.block, gating="softmax", norm=False)
    elif architecture in ("glm-dsa", "glm4moe"):
        model.block = replace(model.block, norm=False)
    elif model.block.gating == "sigmoid":
        assert "expert_gating_func' is missing" in model.refusal()
        return
    model.check()


def test_an_unknown_architecture_lists_those_that_are_tested(tmp_path: Path) -> None:
    model = Model(tmp_path, "llama")
    model.architecture = model.file_keys["general.architecture"] = "llama4"
    assert f'"llama4" is not one of {", ".join(BLOCKS)}; write' in model.refusal()


@pytest.mark.parametrize(
    ("keys", "block"),
    [
        ({"expert_group_count": 4, "expert_group_used_count": 2}, {"groups": (4, 2)}),
        ({"expert_weights_norm": False}, {"norm": False}),
        ({"expert_weights_scale": 0.0}, {"scale": 1}),
        ({"expert_weights_scale": np.float64(0.5)}, {"scale": 0.5}),
        ({"expert_gating_func": 1}, {"gating": "softmax", "routing_bias": False}),
        ({"expert_gating_func": 4}, {"gating": "sqrt_softplus"}),
        ({"expert_used_count": [1, K, 2], "expert_count": np.int64(EXPERTS)}, {}),
        ({"expert_shared_count": 0}, {"shared": False}),
        ({"expert_gating_func": None, "block_count": 47, "vocab_size": 154880}, {}),
    ],
)
def test_the_keys_of_deepseek(tmp_path: Path, keys: dict[str, Any], block: dict[str, Any]) -> None:
    model = Model(tmp_path, "deepseek2", **block)
    model.set(**keys)
    model.check()


@pytest.mark.parametrize("target", ["cpu", "eigen"])
@pytest.mark.parametrize("dtype", ["f16", "q8_0", "nvfp4"])
def test_merged_and_mixed_weights(tmp_path: Path, dtype: str, target: str) -> None:
    model = Model(tmp_path, "qwen3next", dtype)
    for name in [it for it in model.tensors if it.startswith(("ffn_gate_exps", "ffn_up_exps"))]:
        del model.tensors[name]
    model.add_weight("ffn_gate_up_exps", (EXPERTS, 2 * INNER, HIDDEN), dtype)
    model.add_weight("ffn_up_shexp", (SHARED_INNER, HIDDEN), "q8_0")
    model.check(target=target)


def test_a_tensor_for_each_expert(tmp_path: Path) -> None:
    model = Model(tmp_path, "llama")
    keys, tensors = model.contents()
    for name in ("gate", "up", "down"):
        for e, values in enumerate(tensors.pop(f"blk.{LAYER}.ffn_{name}_exps.weight").values):
            tensors[f"blk.{LAYER}.ffn_{name}.{e}.weight"] = plain(values)
    model.check(write_gguf(model.path, keys, tensors), f"--layer={LAYER}")


def test_a_split_model_is_read_whole_or_not_at_all(tmp_path: Path) -> None:
    model = Model(tmp_path, "granitehybrid")
    parts = model.save_split()
    for part in parts:
        model.check(part, f"--layer={LAYER}")
    write_gguf(parts[2], {}, {})
    assert "but it declares" in model.refusal(parts[0])
    assert "one of 3 parts" in model.refusal(parts[1].rename(tmp_path / "alone.gguf"))
    assert f"{parts[1]} is missing" in model.refusal(parts[0])


def test_every_command_takes_the_file_under_any_name(tmp_path: Path) -> None:
    model = Model(tmp_path, "granitemoe", "q8_0")
    source: list[str | Path] = [model.save().rename(tmp_path / "sha256-0123"), f"--layer={LAYER}"]
    model.output("graph", *source, "--out=layer.tj")
    model.check("layer.tj", "--in", source[0])
    assert "a valid graph" in model.output("check", *source)
    assert "q8_0[" in model.output("compile", *source, "--emit=graph")
    assert "weight up: bf16[" in model.output("graph", *source, "--dtype=bf16")
    model.output("warm", *source, f"--dim=tokens={TOKENS}", "--cache-dir=warm")
    model.check(*source, "--frozen", "--cache-dir=warm", target="cpu")
    for command in (["bench", "--calls=1"], ["explain", "--target=a2a3"]):
        assert json.loads(model.output(*command, *source, "--dim=tokens=2", "--json"))
    assert "would overwrite" in model.tool("graph", *source, "--out", source[0]).stderr
    for name in ("run", "warm", "explain"):
        assert "--layer is for" in model.tool(name, "layer.tj", "--layer=1").stderr


def test_in_sets_the_type_of_x_and_replaces_a_weight(tmp_path: Path) -> None:
    model = Model(tmp_path, "qwen3moe", "nvfp4")
    source: list[str | Path] = [model.save(), f"--layer={LAYER}"]
    router = model.tensors["ffn_gate_inp.weight"] = random_weight(model.rng, (EXPERTS, HIDDEN))
    np.save(tmp_path / "router.npy", router.values.astype("f4"))
    model.check(*source, "--in=router.npy")
    np.save(tmp_path / "x.npy", model.x.astype("f2"))
    model.output("run", *source, "--in=x.npy", "--out=y", "--target=eigen")
    assert load_file(tmp_path / "y")["y"].dtype == np.float16


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (None, "choose one from 0 to 11 with --layer"),
        (12, "there is no layer 12"),
        (0, "layer 0 has no experts; the next that has is 1"),
        (11, "no layer from 11 on has experts"),
    ],
)
def test_a_wrong_layer_is_refused(tmp_path: Path, layer: int | None, cause: str) -> None:
    assert cause in Model(tmp_path, "deepseek2").refusal(layer=layer)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"expert_count": None}, "declares no experts"),
        ({"expert_count": 8}, "is f32[12, 64], but the metadata"),
        ({"expert_used_count": None}, "'glm4moe.expert_used_count' is missing"),
        ({"expert_used_count": np.int8(-1)}, "must be from 0 to"),
        ({"expert_used_count": [K]}, "one for each layer"),
        ({"expert_used_count": 13}, "route"),
        ({"expert_group_count": 4}, "expert_group_used_count' is missing"),
        ({"expert_weights_norm": "false"}, "must be true or false"),
        ({"expert_weights_scale": float("nan")}, "must be finite"),
        ({"expert_gating_func": 3}, "a softmax over the chosen experts"),
        ({"expert_gating_func": 5}, "expert_gating_func 5"),
        ({"leading_dense_block_count": 2}, "no layer from 1 on has experts"),
    ],
)
def test_a_wrong_key_is_refused(tmp_path: Path, keys: dict[str, Any], cause: str) -> None:
    model = Model(tmp_path, "glm4moe")
    model.set(**keys)
    assert cause in model.refusal()


@pytest.mark.parametrize(
    "name",
    ["exp_probs_b.bias", "ffn_up_exps.bias", "ffn_down_shexp.weight", "ffn_up_exps.weight.lora_a"],
)
def test_an_unused_tensor_is_refused(tmp_path: Path, name: str) -> None:
    model = Model(tmp_path, "qwen3moe")
    model.tensors[name] = plain(np.ones(EXPERTS))
    assert f"does not use its 'blk.1.{name}'" in model.refusal()


@pytest.mark.parametrize("start", ["exp_probs_b", "ffn_gate_inp", "ffn_up_exps", "ffn_down_shexp"])
def test_a_missing_tensor_is_refused(tmp_path: Path, start: str) -> None:
    model = Model(tmp_path, "glm4moe")
    model.tensors = {name: it for name, it in model.tensors.items() if not name.startswith(start)}
    assert f"lacks the tensor 'blk.1.{start}" in model.refusal()


def test_other_files_are_refused(tmp_path: Path) -> None:
    model = Model(tmp_path, "llama")
    model.tensors["ffn_gate_inp.weight"] = plain(np.ones((EXPERTS, HIDDEN)), "i8")
    assert "is i8[12, 64]; use a file" in model.refusal()
    assert f"give a GGUF file itself, such as {model.path}" in model.refusal(tmp_path)
    model.file_keys["prism.hadamard.version"] = 1
    assert "Hadamard" in model.refusal()
    model.file_keys.clear()
    assert "no general.architecture" in model.refusal()
    write_gguf(model.path, {"key.1": 1, "key.2": 2}, {})
    model.path.write_bytes(model.path.read_bytes().replace(b"key.2", b"key.1"))
    assert "'key.1' is listed twice" in model.refusal(model.path)
    model.path.write_text("<html>Not found</html>")
    assert "does not start as a GGUF file" in model.refusal(model.path)
