"""The settings of a run, their defaults, and the memory that they would need."""

from polyspan.training.config.settings import Settings, resolve, resolve_for, setting_key

__all__ = ["Settings", "resolve", "resolve_for", "setting_key"]
