"""The first part of every search: good solutions of the model without its constraints."""

import numpy as np

from polyad.engine import Als, Auto, Point, Rule, State, StopReason
from polyad.engine.problem import choose, take
from polyad.models.parafac2 import starts
from polyad.models.parafac2.direct import Direct, Profiled
from polyad.models.parafac2.noise import ROUNDED, Noise
from polyad.models.parafac2.relay import Relay
from polyad.models.parafac2.signs import CLEAR_GAIN, against_the_rest
from polyad.models.parafac2.small import compressed, few_samples, triangular
from polyad.models.parafac2.whitened import Diagonalising, Whitened

ROUGH, EARLY = Rule(tol=1e-5, max_iter=15), Rule(tol=0.0, max_iter=6)
DIAGONALISED, WHITENED = Rule(tol=1e-6, max_iter=40), Rule(tol=1e-2, max_iter=20)
TO_THE_NOISE = Rule(tol=1e-4, max_iter=50)
"""Data with little noise take many steps to get down to it."""
WHITENED_ROUNDS, GENTLE_ROUNDS, SHAKEN_ROUNDS = 10, 6, 2
MOST_SHAKES = 8
SAME_LOSS, CONFIRMED, CLEAR_MAJORITY = 1e-3, 0.4, 0.7
"""Losses that agree, and the shares of starts that must: after the third try, and to spare it."""
OUTSIZE = 2.0
"""A component of this many times the size of the data is cancelling another."""


class Opening:
    """Up to three tries, each costlier than the last, on the triangles of a few samples."""

    def __init__(
        self, problem: Profiled, relay: Relay, noise: Noise, seed: int, blind: bool
    ) -> None:
        """With ``blind``, the starts owe nothing to the data."""
        self.relay, self.noise, self.blind = relay, noise, blind
        self.rng = np.random.default_rng(seed)
        self.real = starts.loosened(problem.slabs, problem.blocks)
        self.core = Direct(compressed(problem.slabs, problem.rank, self.rng), self.real.blocks)
        self.small = Direct(triangular(self.core.slabs), self.real.blocks)
        few = few_samples(self.small.slabs, problem.rank)
        self.few = self.small if few is None else starts.loosened(few, problem.blocks)
        self.whitened = Whitened(self.few)
        self.sure = False
        """Whether the first try left nothing but noise. With gaps, it ends on the real data."""

    def solutions(self) -> State:
        """The state of the relay's places, for all samples."""
        relay = self.relay
        informed = self.whitened.full and not self.blind
        state = self._from_diagonals() if informed else self._early()
        if self.sure and self._gaps:
            return relay.point.state
        if informed and not self.sure:
            state = self._joined(
                tuple(own[: -(-relay.starts // 4)] for own in state), self._early()
            )
        relay.settle(self.few, state, ROUGH)
        with relay.interruptible():
            if not (self.sure or relay.spent or self._agreed()):
                self._with_any_signs()
                self._shake()
        starts.plainest(relay, self.few, self.noise.freedom * self.few.samples / self.small.samples)
        return self._for_all(relay.point.state)

    @property
    def _gaps(self) -> bool:
        return not self.real.slabs.layout.uniform

    def _from_diagonals(self) -> State:
        """The solutions, best first, from axes that diagonalise the whitened cross-products."""
        relay, white, problem = self.relay, self.whitened, self.few
        state: State = (starts.rotations(relay.starts, problem.rank, self.rng),)
        # Mixtures of rotations are no rotations, and plain sweeps get there sooner.
        plain, rotating = Als(accelerate=False), Diagonalising(white.squares)
        (axes,) = relay.run(rotating, plain, state, DIAGONALISED, shown=False)
        state = relay.run(white.problem, Als(), white.started(axes), WHITENED, shown=False)
        # Whitening raises the noise in weak components, and that turns some of their scores.
        frames, mixing, scores, *shared = white.lifted(state)
        state = relay.run(problem, Auto(), (frames, mixing, abs(scores), *shared), TO_THE_NOISE)
        ranked = take(state, np.argsort(relay.point.loss, kind="stable"))
        if self._gaps:
            # The guesses in the gaps are no noise, so only the real data can tell.
            relay.keep_best(1, relay.point.loss, SAME_LOSS)
            problem, state = self.real, self.core.sweep(self._for_all(relay.point.state)).state
            relay.run(problem, Auto(), state, ROUGH)
        self.sure = relay.spent or self.noise.explains(problem.slabs, relay.point, self.rng)
        return relay.point.state if self.sure else ranked

    def _share_at_best(self) -> float:
        """The share of the starts that have reached the best solution."""
        loss = self.relay.point.loss[self.relay.owners]
        return float((loss <= loss.min() * (1 + SAME_LOSS) + ROUNDED * self.few.total).mean())

    def _agreed(self) -> bool:
        """Whether most starts have reached the best solution, and that looks sound."""
        point = self.relay.point
        best = point.loss.argmin()
        suspect = point.sizes[best].max() > OUTSIZE or against_the_rest(point.state[2][best]).any()
        crawling = self.relay.reasons[best] == StopReason.MAX_ITER
        return not (suspect or crawling) and self._share_at_best() >= CLEAR_MAJORITY

    def _with_any_signs(self) -> None:
        """Try each start again, with a search for the signs of the scores from the outset."""
        relay, white, count = self.relay, self.whitened, self.relay.starts
        state = starts.drawn(white.problem, count, self.rng)
        state = white.lifted(starts.with_signs(relay, white.problem, state, WHITENED_ROUNDS))
        # Whitening mutes the few large samples that may be all that keeps two components apart.
        fresh = starts.drawn(self.few, count, self.rng)
        state = tuple(choose(np.arange(count) % 3 < 2, *pair) for pair in zip(state, fresh))
        before, again = self._again(state, GENTLE_ROUNDS)
        relay.point = again.where(again.loss < before.loss, before)

    def _shake(self) -> None:
        """Change signs of the best start's scores at random, for as long as that leads lower.

        Samples with wrong signs bend the model to suit each other, so none gains by turning alone.
        """
        relay, rng, count, missed = self.relay, self.rng, self.relay.starts, False
        for _ in range(MOST_SHAKES):
            best = relay.point.loss.argmin()
            # From scores of one sign, it would mostly gain by turning peaks over.
            if relay.spent or not against_the_rest(relay.point.state[2][best]).any():
                break
            frames, mixing, scores, *shared = take(relay.point.state, np.full(count, best))
            shares = rng.uniform(0.1, 0.6, (count, 1, 1))
            shaken = rng.random((count, 1, self.few.samples)) < shares
            scores = np.where(shaken & (rng.random(scores.shape) < 0.5), -scores, scores)
            before, again = self._again((frames, mixing, scores, *shared), SHAKEN_ROUNDS)
            # The other starts stay as they are, or they would seem to have agreed on their own.
            again = again.take(np.full(count, again.loss.argmin()))
            lower = (np.arange(count) == best) & (again.loss < before.loss)
            relay.point = again.where(lower, before)
            if again.loss[0] > before.loss[best] * (1 - SAME_LOSS):
                if missed or relay.spent or self._share_at_best() >= CONFIRMED:
                    break
                # The best may lie in the wrong basin altogether.
                missed = True
                self._with_any_signs()

    def _again(self, state: State, rounds: int) -> tuple[Point, Point]:
        """Where each start stands, and where it ends from another state. Each gets a place."""
        relay = self.relay
        state = starts.with_signs(relay, self.few, state, rounds)
        before = relay.point.take(relay.owners)
        relay.part()
        relay.point = before  # Ctrl-C may strike before the next run has ended.
        relay.settle(self.few, state, ROUGH)
        again = relay.point.take(relay.owners)
        relay.part()
        return before, again

    def _early(self) -> State:
        """Random starts after a few sweeps. Gauss-Newton steps would scatter the scores' signs."""
        drawn = starts.drawn(self.few, self.relay.starts, self.rng, self.blind)
        return self.relay.attempt(self.few, Als(), drawn, EARLY).point.state

    def _for_all(self, state: State) -> State:
        return state if self.few is self.small else starts.on_all_samples(self.small, state)

    def varied(self, state: State) -> State:
        """A state of all starts on ``core``: the best solutions, and starts that stop short."""
        best = np.argsort((point := self.core.sweep(state)).loss, kind="stable")
        early = self.core.sweep(self._for_all(self._early())).state
        return self._joined(take(point.state, best[: (self.relay.starts + 1) // 2]), early)

    def _joined(self, first: State, rest: State) -> State:
        """A state of all starts, in which those of ``first`` take the place of as many others."""
        self.relay.part()
        return tuple(np.concatenate([a, b[len(a) :]]) for a, b in zip(first, rest))

    def settle_on_real(self, problem: Direct, state: State) -> State:
        """With gaps or weights a run is costly, so only a clear gain is worth a change of sign."""
        point = problem.sweep(state)
        least = CLEAR_GAIN * self.noise.variance(point.loss)
        return self.relay.settle(problem, point.state, ROUGH, least)
