"""From labelled data to a log, as a running system would have written it."""

from skcrm._simulation.logger import BanditLogger

__all__ = ["BanditLogger"]
