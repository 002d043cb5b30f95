"""Drift and noise as actions, and their simulation."""

from doobridge.processes.allen_cahn import AllenCahn
from doobridge.processes.base import Process
from doobridge.processes.brownian import Brownian
from doobridge.processes.flows.base import Flow
from doobridge.processes.flows.kunita import KunitaFlow
from doobridge.processes.flows.learned import LearnedFlow
from doobridge.processes.heat import StochasticHeat
from doobridge.processes.ornstein_uhlenbeck import OrnsteinUhlenbeck
from doobridge.processes.paths import Paths
from doobridge.processes.sde import SDE
from doobridge.processes.simulation import simulate

__all__ = [
    "SDE",
    "AllenCahn",
    "Brownian",
    "Flow",
    "KunitaFlow",
    "LearnedFlow",
    "OrnsteinUhlenbeck",
    "Paths",
    "Process",
    "StochasticHeat",
    "simulate",
]
