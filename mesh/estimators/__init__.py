"""How much a grid asks for, and how it lends that on. docs/estimators.md compares them."""

from .base import Estimator, Planner, Verdict
from .forecast import ABLATIONS, Forecast
from .loading import BUILT_IN, load_estimator
from .published import Acto, Backlog, Nac, Nc

__all__ = [
    "ABLATIONS",
    "BUILT_IN",
    "Acto",
    "Backlog",
    "Estimator",
    "Forecast",
    "Nac",
    "Nc",
    "Planner",
    "Verdict",
    "load_estimator",
]
