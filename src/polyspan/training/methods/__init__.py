"""The methods: what is trained, and at which points."""

from polyspan.settings import Registry
from polyspan.training.methods.base import Method
from polyspan.training.methods.ensemble import Ensemble
from polyspan.training.methods.hulls import BoP, CoP, LoP
from polyspan.training.methods.single import Single
from polyspan.training.methods.skills import DIAYN, DIAYNL2, LatentConditioned
from polyspan.training.methods.span import Span

METHODS: Registry[Method] = Registry(
    "method",
    Method,
    {
        "single": Single,
        "span": Span,
        "lop": LoP,
        "cop": CoP,
        "bop": BoP,
        "ensemble": Ensemble,
        "diayn": DIAYN,
        "diayn-l2": DIAYNL2,
        "lc": LatentConditioned,
    },
)
