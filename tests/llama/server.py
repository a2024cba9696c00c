"""A llama-server of our own on loopback, under mixed requests, beside stock."""

import json
import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from benchmarks.llama.models import finish, granite, made_once
from benchmarks.llama.programs import OURS, STOCK, THREADS, check_log, command, environment

from .logits import manual

SLOTS, CONTEXT, REQUESTS = 4, 8192, 200


def write_adapter(path: Path) -> None:
    """A random LoRA of rank 8, on granite's queries and on its experts' up."""
    file = gguf.GGUFWriter(path, "granitemoe")
    file.add_type("adapter")
    file.add_string("adapter.type", "lora")
    file.add_float32("adapter.lora.alpha", 8.0)
    draw = np.random.default_rng(0)
    for layer in range(24):
        for name, experts, width in ("attn_q", (), 1024), ("ffn_up_exps", (32,), 512):
            for part, shape in ("a", (8, 1024)), ("b", (width, 8)):
                values = draw.normal(0, 0.02, (*experts, *shape)).astype(np.float16)
                file.add_tensor(f"blk.{layer}.{name}.weight.lora_{part}", values)
    finish(file)


@dataclass
class Server:
    port: int
    pid: int
    log: Path

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=600))

    def ask(self, path: str, **body: object) -> Any:
        with self.connect() as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(f"{path}: {response.status} {response.read()!r}")
            return json.load(response)

    def complete(self, prompt: object, count: int, lora: int = 0, **body: object) -> Any:
        settings = {"temperature": 0, "ignore_eos": True, "lora": [{"id": 0, "scale": lora}]}
        answer = self.ask("/completion", prompt=prompt, n_predict=count, **settings, **body)
        for each in answer if isinstance(answer, list) else [answer]:
            assert each["tokens_predicted"] == count, each
        return answer

    def cancel(self, prompt: list[int]) -> None:
        body = {"prompt": prompt, "n_predict": 1000, "ignore_eos": True, "stream": True}
        with self.connect() as connection:
            connection.request("POST", "/completion", json.dumps(body))
            with connection.getresponse() as response:
                assert response.readline().startswith(b"data:")

    def resident_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024

    def compiles(self) -> int:
        return self.log.read_text(errors="replace").count("tilejit: compiled")


@contextmanager
def serving(settings: Mapping[str, str], *flags: object) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w") as log:
        arguments = command(
            "llama-server",
            *("-m", granite("Q4_K_M"), "--lora", made_once("granite-lora", write_adapter)),
            *("--host", "127.0.0.1", "--port", port, "--offline", "--no-ui", "-t", THREADS),
            *("-np", SLOTS, "-c", CONTEXT, "-ctk", "q8_0", "-ctv", "q8_0"),
            *("--fit", "off"),  # Stock too aborts in fitting granite with a quantized cache.
            *("--slot-save-path", folder, "--cache-ram", 0, "--lora-init-without-apply", *flags),
        )
        variables = environment({**settings, "TILEJIT_CACHE_DIR": f"{folder}/cache"})
        with subprocess.Popen(arguments, env=variables, stdout=log, stderr=log) as process:
            try:
                server = Server(port, process.pid, Path(log.name))
                while process.poll() is None:
                    with suppress(ConnectionError):
                        server.ask("/health")
                        break
                    time.sleep(0.1)
                if process.poll() is not None:
                    raise RuntimeError(server.log.read_text(errors="replace")[-3000:])
                yield server
            finally:
                process.terminate()
        assert process.returncode == 0, server.log.read_text(errors="replace")[-3000:]
        check_log(server.log.read_text(errors="replace"), settings)


class Client:
    def __init__(self, server: Server) -> None:
        self.server, self.draw = server, random.Random(0)
        self.text = server.ask("/tokenize", content=manual())["tokens"]

    def prompt(self, length: int) -> list[int]:
        start = self.draw.randrange(len(self.text) - length)
        return list(self.text[start : start + length])

    def clear(self) -> None:
        for slot in range(SLOTS):
            self.server.ask(f"/slots/{slot}?action=erase", erase=True)

    def see_each_size_class(self) -> None:
        """Of tokens, of sequences and of keys, with the adapter and without."""
        for lora, past in (1, 0), (0, 0), (0, 1100):
            self.clear()
            start = self.prompt(past)
            for length in 1, 8, 60, 200:
                self.server.complete(start + self.prompt(length), 2, lora, id_slot=0)
                # Of any three slots two are neighbours, and only those are batched together.
                prompts = [start + self.prompt(length), self.prompt(length), self.prompt(length)]
                self.server.complete(prompts, 2, lora)

    def keeps_state(self) -> bool:
        """A cached prompt, and one that is restored, must go on as the fresh one did."""
        server, prompt = self.server, self.prompt(100)
        self.clear()
        server.complete(prompt, 1, id_slot=0)
        server.ask("/slots/0?action=save", filename="slot")
        cached = server.complete(prompt, 12, id_slot=0)
        self.clear()
        server.ask("/slots/0?action=restore", filename="slot")
        restored = server.complete(prompt, 12, id_slot=0)
        plain, adapted = (
            server.complete(prompt, 1, lora, n_probs=1)["completion_probabilities"][0]["logprob"]
            for lora in (0, 1)
        )
        reused = cached["timings"]["prompt_n"] == restored["timings"]["prompt_n"] == 1
        return bool(reused and cached["content"] == restored["content"] and plain != adapted)

    def mix(self, count: int) -> None:
        shared, draw = self.prompt(40), self.draw
        requests = []
        for _ in range(count):
            own = self.prompt(draw.choice([draw.randint(1, 20), draw.randint(20, 150)]))
            requests.append((shared * draw.randint(0, 1) + own, draw.randint(1, 12)))

        def send(index: int) -> None:
            prompt, tokens = requests[index]
            if index % 25 == 7:
                self.server.cancel(prompt)
            else:
                self.server.complete(prompt, tokens, lora=int(index % 25 > 20))

        with ThreadPoolExecutor(SLOTS) as pool:
            list(pool.map(send, range(count)))


def serve(name: str, settings: Mapping[str, str], unified: bool) -> tuple[bool, float]:
    """Returns whether all went well, and the most memory that was seen."""
    with serving(settings, *["--kv-unified"] * unified) as server:
        client = Client(server)
        if settings is OURS:  # Stock takes minutes over these. They could only add to its memory.
            client.see_each_size_class()
        compiles = server.compiles()
        if settings is OURS:
            client.clear()
            server.complete(client.prompt((CONTEXT if unified else CONTEXT // SLOTS) - 100), 8)
        passed = client.keeps_state()
        start = time.perf_counter()
        memory = []
        for _ in range(4):
            client.mix(REQUESTS // 4)
            memory.append(server.resident_mib())
        seconds, late = time.perf_counter() - start, server.compiles() - compiles
    sizes = ", ".join(f"{each:.0f}" for each in memory)
    print(f"| {name} | {seconds:.0f} | {sizes} | {compiles} | {late} | {passed} |", flush=True)
    return passed and late == 0 and memory[-1] < 1.01 * memory[0], max(memory)


def check() -> bool:
    print("| Server | Seconds for the mix | MiB by quarter | Compiles | Later ones | State kept |")
    print("|---" * 6 + "|")
    shared, memory = serve("tilejit, one cache", OURS, unified=True)
    apart, _ = serve("tilejit, a cache for each slot", OURS, unified=False)
    _, stock_memory = serve("stock, one cache", STOCK, unified=True)
    return shared and apart and memory <= 1.05 * stock_memory
