"""From a process and a start to a learned bridge."""

from dataclasses import replace

import numpy as np

from doobridge.bridge import pilot
from doobridge.bridge.learned import Bridge
from doobridge.bridge.settings import Settings
from doobridge.bridge.training import train
from doobridge.bridge.training_grid import choose_training_grid
from doobridge.domains import Domain, Grid, Shape
from doobridge.processes import Process


def learn(
    process: Process,
    start: np.ndarray,
    domain: Domain,
    duration: float,
    steps: int,
    training_grid: Shape | None,
    settings: Settings,
    seed: int,
    progress: bool,
) -> Bridge:
    grid = training_grid or choose_training_grid(process, start, domain, duration)
    coarse_start = domain.interpolate(start, grid)
    law = pilot.measure(process, coarse_start, Grid.of(domain, grid), duration, steps)
    bridge = Bridge(process, domain, start, steps, grid, settings, law)
    return replace(bridge, operator=train(bridge, seed, progress))
