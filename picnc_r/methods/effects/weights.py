"""The fitted weights that turn evidence into log odds of harm. `make weights` fits them again."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.methods.effects.evidence import Evidence

NETWORK_FILE = Path(__file__).with_name("weights.tsv")
LINEAR_FILE = Path(__file__).with_name("linear_weights.tsv")
INTERCEPT, OUTPUT = "intercept", "output"
SMALL_MODEL, LARGE_MODEL = "esm2_8m", "esm2_650m"


@dataclass(frozen=True, eq=False)
class Network:
    """A network with one hidden layer, which scores substitutions.

    Each source adds presence * (intercept + features @ weights) to the column `linear` and to
    each unit. The log odds are `linear` plus the units' positive parts, weighted by the output.

    Attributes
    ----------
    table : rows by source and term, and the columns `linear`, then the units. The source
        `output` has the rows `intercept`, which is always added, and `weight`.
    """

    table: pd.DataFrame

    @cached_property
    def _by_source(self) -> dict[str, tuple[list[str], np.ndarray, np.ndarray]]:
        found = {}
        for source in self.table.index.unique(0):
            own = self.table.xs(source)
            slopes = own.drop(INTERCEPT)
            found[source] = list(slopes.index), slopes.to_numpy(), own.loc[INTERCEPT].to_numpy()
        return found

    def inputs(self, evidence: Evidence) -> np.ndarray:
        """Changes by columns: what one source adds to each."""
        terms, slopes, intercept = self._by_source[evidence.name]
        values = np.array([evidence.features[term] for term in terms], float).T
        return np.reshape(evidence.presence, (-1, 1)) * (values @ slopes + intercept)

    def output(self, inputs: np.ndarray) -> np.ndarray:
        """The log odds, from the sum of the sources' `inputs`."""
        _, (weight,), intercept = self._by_source[OUTPUT]
        units = inputs + intercept
        np.maximum(units[:, 1:], 0, out=units[:, 1:])
        # Rounded, since BLAS sums in an order that depends on how many changes there are.
        return (units @ weight).round(8)

    def log_odds(self, evidence: Sequence[Evidence]) -> np.ndarray:
        return self.output(sum(map(self.inputs, evidence), np.zeros(1)))


@dataclass(frozen=True, eq=False)
class Weights:
    """Networks for substitutions, and logistic models for the rest.

    Attributes
    ----------
    networks : by the language model that each can use. Beside the large model the relatives
        deserve other weights, so it has a network of its own. The other serves without a model too.
    linear : by model and term.
    """

    networks: Mapping[str, Network]
    linear: pd.Series

    def log_odds(self, evidence: Sequence[Evidence]) -> np.ndarray:
        parts = [share * network.log_odds(own) for share, network, own in self._mixed(evidence)]
        return np.sum(parts, axis=0)

    def explained(self, evidence: Sequence[Evidence]) -> dict[str, np.ndarray]:
        """The `log_odds` and, as `moved_<source>`, how far they move without each source."""
        found: dict[str, np.ndarray] = {}
        for share, network, own in self._mixed(evidence):
            inputs = {source.name: network.inputs(source) for source in own}
            total = sum(inputs.values(), np.zeros(1))
            log_odds = network.output(total)
            moved = {
                f"moved_{n}": abs(log_odds - network.output(total - v)) for n, v in inputs.items()
            }
            for name, values in {"log_odds": log_odds, **moved}.items():
                found[name] = found.get(name, 0) + share * values
        return found

    def _mixed(self, evidence: Sequence[Evidence]) -> Iterator[tuple[Any, Network, list[Evidence]]]:
        """Each network's share and evidence. A model of a size in between has a say in both."""
        models = [source for source in evidence if source.name in self.networks]
        others = [source for source in evidence if source.name not in self.networks]
        if not models:
            yield 1.0, self.networks[SMALL_MODEL], others
        for model in models:
            yield model.presence, self.networks[model.name], [*others, replace(model, presence=1.0)]

    def logistic(self, model: str, features: Mapping[str, float]) -> float:
        """The log odds by one of the `linear` models."""
        terms = {**features, INTERCEPT: 1}
        return sum(weight * terms[term] for term, weight in self._models[model].items())

    @cached_property
    def _models(self) -> dict[str, dict]:
        return {model: self.linear[model].to_dict() for model in self.linear.index.unique(0)}


@cache
def shipped_weights() -> Weights:
    table = pd.read_csv(NETWORK_FILE, sep="\t", index_col=[0, 1, 2])
    networks = {str(name): Network(own.droplevel(0)) for name, own in table.groupby(level=0)}
    return Weights(networks, pd.read_csv(LINEAR_FILE, sep="\t", index_col=[0, 1])["weight"])
