"""Estimate pi by throwing darts, then ask a warm model about the result.

podyard run deploy/examples/app.py --n 100
"""

import numpy as np

import podyard

app = podyard.App("darts")


@app.function(gpu=["L4", "T4"], timeout=60, retries=1)
def hits(seed: int, darts: int) -> int:
    """How many darts thrown at a unit square land within its quarter circle."""
    x, y = np.random.default_rng(seed).random((2, darts))
    return int(np.count_nonzero(x * x + y * y <= 1))


@app.cls(gpu="l4-fraction")
class Fractions:
    largest_denominator: int = podyard.parameter(default=1000)

    @podyard.enter()
    def load(self) -> None:
        """This runs once for each instance, however many calls it takes."""
        self.denominators = np.arange(1, self.largest_denominator + 1)
        print(f"loaded {self.largest_denominator} denominators")

    @podyard.method()
    def nearest(self, value: float) -> str:
        numerators = np.rint(value * self.denominators)
        best = np.argmin(abs(numerators / self.denominators - value))
        return f"{numerators[best]:.0f}/{self.denominators[best]}"


@app.local_entrypoint()
def main(n: int = 100, darts: int = 10_000) -> None:
    """Throw `darts` darts in each of `n` calls."""
    pi = 4 * sum(hits.map(range(n), kwargs={"darts": darts})) / (n * darts)
    print(f"pi is about {pi:.3f}, or {Fractions(largest_denominator=10).nearest.remote(pi)}")
