"""Drift and noise as actions, and their simulation."""

from doobridge.processes.base import Process
from doobridge.processes.brownian import Brownian
from doobridge.processes.kunita import KunitaFlow
from doobridge.processes.ornstein_uhlenbeck import OrnsteinUhlenbeck
from doobridge.processes.paths import Paths
from doobridge.processes.sde import SDE
from doobridge.processes.simulation import simulate

__all__ = ["SDE", "Brownian", "KunitaFlow", "OrnsteinUhlenbeck", "Paths", "Process", "simulate"]
