"""Times the cells of one layer: everyone is checked, and then takes turns."""

import math
import statistics
import time
from dataclasses import dataclass, field

from benchmarks.attention import AttentionBatch
from benchmarks.cases import Op
from benchmarks.entrants import OURS, Contender, Entrant, require_one_openmp
from benchmarks.layers import Batch, Layer, relative_error
from benchmarks.native import ContenderError, DeclinedError
from benchmarks.results import Cell, Timing
from benchmarks.roofline import Roofline

# A turn is a few calls in a row, so that code and inputs are as warm as in a server's loop.
TURN_SECONDS = 0.01
MOST_CALLS_A_TURN = 8
# So long a call gains nothing from a warm-up, and the checked one counts.
LONG_CALL_SECONDS = 0.1
# So long a call is made only once.
ONE_CALL_SECONDS = 2
# A peer that would take so long must have been close to the best on fewer tokens.
VERY_LONG_CALL_SECONDS = 8
# A peer's mode of attention is dropped once another of its modes is so much faster on a prompt.
OUTDONE_BY = 1.25
# Attention has many modes and long calls, so each entrant stops after this long in a cell.
ATTENTION_SECONDS = 2


@dataclass
class Runner:
    entrant: Entrant
    contender: Contender
    error: float = math.nan
    inexact: bool = False
    seconds: list[float] = field(default_factory=list)

    @property
    def best(self) -> float:
        return min(self.seconds, default=math.inf)

    def is_done(self, best_peer: float) -> bool:
        """Whether more calls would cost too much, or could not make this the best peer."""
        if not self.seconds:
            return False
        if self.best > ONE_CALL_SECONDS or self.entrant.family == OURS.family:
            return self.best > ONE_CALL_SECONDS
        if self.best > 5 * LONG_CALL_SECONDS:
            return self.best > (1.5 if len(self.seconds) == 1 else 1.25) * best_peer
        return len(self.seconds) >= 3 and sum(self.seconds) > 0.02 and self.best > 1.5 * best_peer

    def timing(self) -> Timing:
        entrant = self.entrant
        times = (self.best * 1e3, statistics.median(self.seconds) * 1e3, len(self.seconds))
        return Timing(
            entrant.name, *times, self.error, entrant.is_peer, entrant.packed, self.inexact
        )


class Race:
    def __init__(
        self, layer: Layer, entrants: list[Entrant], failures: list[str], everyone: bool
    ) -> None:
        self._layer = layer
        self._entrants = [e for e in entrants if e.enters(layer.case, layer.format)]
        self._failures = failures
        self._everyone = everyone
        self._contenders: dict[Entrant, Contender] = {}
        self._roofline = Roofline(layer)
        self._cells: list[Cell] = []

    def close(self) -> None:
        self._roofline.close()
        for contender in self._contenders.values():
            contender.close()

    def run(self, tokens: int, threads: int, seconds: float) -> Cell:
        is_attention = self._layer.case.op == Op.ATTENTION
        batch = (AttentionBatch if is_attention else Batch)(self._layer, tokens)
        runners, workspace = self._prepare(batch, threads)
        require_one_openmp()
        if not self._cells:
            self._touch_all_weights(batch, runners)
        self._take_turns(batch, runners, seconds)
        where = (self._layer.case.name, self._layer.format, tokens, threads)
        timings = [runner.timing() for runner in runners]
        self._cells.append(Cell(*where, workspace, self._roofline.limits(), timings))
        return self._cells[-1]

    def _is_outdone(self, entrant: Entrant) -> bool:
        """Whether another mode of the same peer was well ahead in every cell so far."""
        modes = [e.name for e in self._entrants if e.family == entrant.family]
        lags = [
            timing.best_ms / min(t.best_ms for t in cell.timings if t.name in modes)
            for cell in self._cells
            if (timing := cell.timing(entrant.name))
        ]
        return entrant.is_peer and min(lags, default=0) > OUTDONE_BY

    def _is_hopeless(self, entrant: Entrant, tokens: int, threads: int) -> bool:
        """Whether it was far behind on one thread, or is slow and far behind on fewer tokens."""
        case = self._layer.case
        if case.op == Op.ATTENTION:
            return case.is_prompt and not self._everyone and self._is_outdone(entrant)
        lags, slow, very_slow = {}, False, False
        for cell in self._cells:
            timing = cell.timing(entrant.name)
            if cell.threads == 1 and cell.tokens <= tokens and timing and cell.peers:
                lags[cell.tokens] = timing.best_ms / cell.peers[0].best_ms
                slow = timing.best_ms > 250
                predicted = timing.best_ms / 1e3 * tokens / cell.tokens
                very_slow = cell.tokens >= 512 and predicted > VERY_LONG_CALL_SECONDS
        if self._everyone or not entrant.is_peer or not lags:
            return False
        if threads > 1 and tokens in lags:
            return lags[tokens] > 2
        *earlier, last = lags.values()
        return (very_slow and last > 1.5) or (slow and last > max(2.5, *earlier[-1:], 0))

    def _prepare(self, batch: Batch, threads: int) -> tuple[list[Runner], int]:
        """Those that gave the right answer, and our workspace."""
        layer = self._layer
        unrounded = batch.expected()
        exact = batch.expected(quantized=True) if layer.format == "w8a8" else unrounded
        rounding = relative_error(exact["y"], unrounded["y"])
        self._roofline.prepare(batch, threads)
        runners, our_workspace = [], 0
        for entrant in self._entrants.copy():
            if self._is_hopeless(entrant, batch.tokens, threads):
                continue
            try:
                if entrant not in self._contenders:
                    self._contenders[entrant] = entrant.make(layer)
                runner = Runner(entrant, self._contenders[entrant])
                workspace = runner.contender.prepare(batch, threads)
                for output in batch.outputs.values():
                    output.values.fill(math.nan)
                seconds = runner.contender.time(1)
                # A peer may quantize in its own way, so it is held to the unrounded answer.
                right = unrounded if entrant.is_peer else exact
                runner.error = batch.error(runner.contender.outputs(), right)
                if runner.error > entrant.tolerance(layer.case, layer.format):
                    raise ContenderError(f"the result is wrong by {runner.error:.2g}")
            except DeclinedError:
                continue
            except ContenderError as error:
                where = f"{layer.case.name} {layer.format} at {batch.tokens} tokens"
                self._failures.append(f"{entrant.name}, {where}: {error}")
                self._entrants.remove(entrant)
                continue
            runner.inexact = layer.format == "w8a8" and runner.error > 1.5 * rounding
            if seconds > LONG_CALL_SECONDS and self._cells:
                runner.seconds.append(seconds)
            if entrant is OURS:
                our_workspace = workspace
            runners.append(runner)
        return runners, our_workspace

    def _touch_all_weights(self, batch: Batch, runners: list[Runner]) -> None:
        """In a virtual machine, the first read of new memory can be forty times slower."""
        layer = self._layer
        self._roofline.warm_up()
        for runner in runners:
            for _ in range(layer.copies * math.ceil(layer.case.experts / batch.touched_experts)):
                batch.rotate()
                runner.contender.time(1)

    def _take_turns(self, batch: Batch, runners: list[Runner], seconds: float) -> None:
        # A row or two takes microseconds: too little to time alone.
        repeats = max(1, 128 // batch.tokens) if self._layer.case.is_row_op else 1
        is_attention = self._layer.case.op == Op.ATTENTION
        calls, rounds = 1, 0
        deadline = time.monotonic() + seconds
        while runners:
            best_peer = min((r.best for r in runners if r.entrant.is_peer), default=math.inf)
            self._roofline.measure(repeats)
            for runner in runners:
                is_spent = is_attention and sum(runner.seconds) > ATTENTION_SECONDS
                for _ in range(0 if is_spent or runner.is_done(best_peer) else calls):
                    batch.rotate()
                    runner.seconds.append(runner.contender.time(repeats))
            rounds += 1
            fastest = min(runner.best for runner in runners)
            calls = min(math.ceil(TURN_SECONDS / fastest), MOST_CALLS_A_TURN)
            fewest_rounds = 1 if fastest > 0.5 else 2 if fastest > LONG_CALL_SECONDS else 5
            if rounds >= fewest_rounds and time.monotonic() > deadline:
                return
