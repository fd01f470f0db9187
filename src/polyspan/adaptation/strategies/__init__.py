"""The search strategies: which points to try, and which to keep."""

from polyspan.adaptation.strategies.base import Strategy
from polyspan.adaptation.strategies.bayes import Bayes
from polyspan.adaptation.strategies.cautious import Cautious
from polyspan.adaptation.strategies.grid import Grid
from polyspan.adaptation.strategies.random import Random
from polyspan.settings import Registry

DEFAULT_STRATEGY = "bayes"
STRATEGIES: Registry[Strategy] = Registry(
    "strategy", Strategy, {"bayes": Bayes, "cautious": Cautious, "grid": Grid, "random": Random}
)
