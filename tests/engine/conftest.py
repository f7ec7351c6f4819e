from support.simulation import declare, ran, sim, simulate

__all__ = ["declare", "ran", "sim", "simulate"]
