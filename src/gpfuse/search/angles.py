"""Models of inputs that wrap: a kernel of the other inputs times the periodic kernel of those (MacKay 1998)."""

from dataclasses import dataclass, replace

from gpfuse.data import Input
from gpfuse.fitting import ModelSpec
from gpfuse.kernels import Fixed, Kernel, Periodic
from gpfuse.kernels.standard import Scaled
from gpfuse.search.history import History
from gpfuse.search.models import QuickSpec


def with_angles(kernel: Kernel, inputs: tuple[Input, ...], periods: dict[str, float]) -> Kernel:
    """`kernel` is written for the inputs that have no period."""
    others = [each.name for each in inputs if each.name not in periods]
    columns, period = list(periods), Fixed(list(periods.values()))
    if not others:
        return Periodic(period=period, columns=columns)
    assert isinstance(kernel, Scaled)
    return replace(kernel, columns=others) * Periodic(period=period, columns=columns, variance=Fixed(1.0))


@dataclass(frozen=True)
class PeriodicSpec(QuickSpec):
    """A local model has inputs with narrower ranges. It does not reach round the circle, and so stays as it is."""

    angles: tuple[Input, ...] = ()

    def for_quantity(self, history: History, quantity: int) -> ModelSpec:
        periods = {each.name: 1.0 for each in self.inputs if each in self.angles}
        if not periods:
            return super().for_quantity(history, quantity)
        others = tuple(each for each in self.inputs if each.name not in periods)
        spec = replace(self, inputs=others or self.inputs, angles=()).for_quantity(history, quantity)

        def wrapped(kernel: Kernel | None) -> Kernel:
            assert kernel is not None
            return with_angles(kernel, self.inputs, periods)

        sources = tuple(
            replace(
                each,
                kernel=wrapped(each.kernel),
                rivals=tuple(map(wrapped, each.rivals)) if others else (),
                discrepancy=wrapped(each.discrepancy),
            )
            for each in spec.sources
        )
        return replace(spec, inputs=self.inputs, sources=sources)
