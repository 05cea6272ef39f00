"""Fit the default score's network to measured effects, under one `Recipe`.

A network is fitted to all the sets, choices of relatives and combinations of sources at once.
Clinical variants and Arabidopsis mutants set the scale: their two classes count alike, and the
score is their probability. Every other assay has an intercept and a slope of its own, since only
its order is known.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch.nn import functional

from benchmarks import evidence
from picnc_r.methods.effects.weights import INTERCEPT, LARGE_MODEL, OUTPUT, SMALL_MODEL, Network

# How often each set is drawn from.
SHARES = {
    "scans": 3,
    "stability": 0.42,
    "clinical": 1.1,
    "yeast scans": 0.5,
    "mutants": 0.8,
    "rare": 1.6,
}
ALWAYS = ("substitution", "alignments")  # the sources that are never withheld
RARE_WEIGHT = 2.5  # frequencies are the noisiest labels, and would otherwise pull too little
BATCH, RATE, SLOPE_PENALTY, DROPOUT = 1280, 0.005, 0.03, 0.15
_LABELLED = ("clinical", "mutants")
_FROM_GENOMES = ("conservation", "forests")
_GENOMES_NOISE = 0.6  # fixed, since the trials judge no example without relatives
_MOST_SITES = 250  # a scanned protein counts by its sites, up to so many
_STORED_BATCHES = 8  # of noise, which is quicker to slice than to draw


@dataclass(frozen=True)
class Recipe:
    model: str  # the language model that the network can use
    terms: tuple  # the features, by source and name
    noise: float  # added to the standardised features of the sources that are `ALWAYS` there
    further_noise: float  # and to those of the others
    penalty: float
    scans: float  # multiplies that set's share
    structures: float  # the chance that an example keeps its structure
    stability: float  # multiplies that set's chances to keep a source: it overrates burial
    varied_mutants: bool  # whether that set also counts with other relatives than its usual ones


@dataclass(frozen=True)
class Training:
    """The examples, as the fits take them."""

    table: pd.DataFrame
    examples: evidence.Examples

    @cached_property
    def rows(self):
        """By example."""
        columns = ["set", "assay", "protein", "entry", "aa_pos", "strains", "harm", "fold"]
        rows = self.examples.index.join(self.table[columns], on="row")
        usual = {name: kinds[0] for name, kinds in evidence.RELATIVES.items()}
        return rows.assign(
            entry=rows["entry"].fillna(rows["protein"]),
            is_usual=rows["relatives"] == rows["set"].map(usual),
            set=rows["set"].astype("category"),
            assay=rows.groupby(["set", "assay"]).ngroup(),
            fold=rows["fold"].astype(int),
        )

    @cached_property
    def chances(self):
        """How often each example is drawn. A set's usual relatives get half of its share."""
        rows, kind = self.rows, self.rows["set"].astype(str)
        is_labelled, proteins = kind.isin(_LABELLED), rows.groupby(["set", "entry"])
        size = rows.groupby(["relatives", "assay", "entry"])["harm"].transform("size")
        sites = proteins["aa_pos"].transform("nunique").clip(0, _MOST_SITES)
        by_kind = {
            "labelled": size**-0.3,
            "rare": (1 + np.log(rows["strains"].clip(1, 50))) ** 1.5,  # common alleles are few
            "measured": sites**0.8 / size / proteins["assay"].transform("nunique"),
        }
        weight = by_kind["measured"].mask(is_labelled, by_kind["labelled"])
        weight = weight.mask(kind == "rare", by_kind["rare"])
        classes = [kind, rows["relatives"], rows["harm"].where(is_labelled, 0)]
        weight /= weight.groupby(classes).transform("sum")
        weight /= weight.groupby([kind, rows["is_usual"]]).transform("sum")
        return (weight / weight.groupby(kind).transform("sum") * kind.map(SHARES)).to_numpy()

    @cached_property
    def units(self):
        """Each feature's `mean` and `std`, where its source is present."""
        chosen = drawn(self.chances, 30 * BATCH, np.random.default_rng(0))
        features, presence = self.examples.features.iloc[chosen], self.examples.presence
        is_known = presence.iloc[chosen][features.columns.get_level_values(0)].to_numpy() > 0
        return features.where(is_known).agg(["mean", "std"]).T.astype(np.float32)


def drawn(chances, shape, stream):
    return stream.choice(len(chances), shape, p=chances / chances.sum())


class Fit:
    """Copies of a network, while Adam fits them to standardised features with added noise.

    They share the batches, which is quick, and each gives no weight to its `left_out` folds.
    """

    def __init__(self, training, recipe, left_out, units, seed):
        torch.manual_seed(seed)
        self.recipe, self.stream, copies = recipe, np.random.default_rng(seed), len(left_out)
        self._read(training, left_out)
        of_terms = self.terms.get_level_values(0)
        spread = np.where(of_terms.isin(ALWAYS), recipe.noise, recipe.further_noise)
        stored = _STORED_BATCHES * BATCH
        self.noise = torch.tensor(spread, dtype=torch.float32) * torch.randn(stored, len(spread))
        self.kept = functional.dropout(torch.ones(stored, 1, units), DROPOUT)
        self.layer = 0.03 * torch.randn(len(self.terms) + len(self.sources), copies, 1 + units)
        self.offsets = torch.zeros(copies, 1 + units)
        self.output = 0.1 * torch.randn(copies, units)
        self.of_assay = torch.zeros(self.rows["assay"].max() + 1, copies, 2)
        self.of_set = torch.full((len(SHARES), copies), -0.7)

    def _read(self, training, left_out):
        examples, recipe, rows = training.examples, self.recipe, training.rows
        self.rows, self.terms = rows, pd.MultiIndex.from_tuples(recipe.terms)
        self.sources = self.terms.unique(0)
        self.source_of = self.sources.get_indexer(self.terms.get_level_values(0))
        self.features, self.presence = examples.features.to_numpy(), examples.presence[self.sources]
        self.columns = examples.features.columns.get_indexer(self.terms)
        self.mean, self.scale = training.units.loc[self.terms].to_numpy().T
        kind = rows["set"]
        is_used = np.column_stack([~rows["fold"].isin(folds) for folds in left_out])
        weight = np.where(kind == "rare", RARE_WEIGHT, 1)[:, None] * is_used
        labels = rows["assay"], kind.cat.codes.astype(int), ~kind.isin(_LABELLED)
        self.labels = [torch.tensor(own.to_numpy()) for own in labels]
        self.labels += [torch.tensor(np.float32(own)) for own in (rows["harm"], weight)]
        self.every_chance = training.chances * is_used.any(axis=1)
        is_taken = rows["is_usual"] | (kind != "mutants") | recipe.varied_mutants
        self.chances = self.every_chance * np.where(kind == "scans", recipe.scans, 1) * is_taken

    def train(self, steps):
        """Each optional source is withheld at random, so that the weights serve every route."""
        usual = {SMALL_MODEL: 0.2, LARGE_MODEL: 1, "structures": self.recipe.structures}
        chance = np.array([usual.get(name, 0.5) for name in self.sources])
        factor = np.where(self.rows["set"] == "stability", self.recipe.stability, 1)
        fitted = [self.layer, self.offsets, self.output, self.of_assay, self.of_set]
        for own in fitted:
            own.requires_grad_()
        self._descend(fitted, self.chances, factor[:, None] * chance, steps)
        return self

    def train_on_genomes(self, steps):
        """Few changes have evidence from a genome, and it counts most where no relatives align."""
        is_genomic = self.sources.isin(_FROM_GENOMES)
        chances = self.every_chance * self.presence.loc[:, is_genomic].max(axis=1).to_numpy()
        chances *= np.where(self.rows["relatives"] == "none", 4, 1)
        is_own = torch.tensor(np.append(is_genomic[self.source_of], is_genomic))[:, None, None]
        to_keep = np.select(
            [self.sources == "conservation", self.sources == "structures"], [0.5, 0.2], 0.7
        )
        self.noise[:, is_genomic[self.source_of]] *= _GENOMES_NOISE / self.recipe.further_noise
        with self.layer.register_hook(lambda gradient: gradient * is_own):
            self._descend([self.layer], chances, np.tile(to_keep, (len(chances), 1)), steps)
        return self

    def _descend(self, fitted, chances, to_keep, steps):
        optimiser = torch.optim.Adam(fitted, RATE, fused=True)
        presence, is_always = self.presence.to_numpy(), self.sources.isin(ALWAYS)
        for step, batch in enumerate(drawn(chances, (steps, BATCH), self.stream)):
            optimiser.param_groups[0]["lr"] = RATE * (1 - step / steps)
            optimiser.zero_grad()
            is_kept = is_always | (self.stream.random((BATCH, len(is_always))) < to_keep[batch])
            self._loss(batch, presence[batch] * is_kept).backward()
            optimiser.step()

    def log_odds(self, batch, present, noise=0, kept=1):
        """Examples by copies."""
        values = self.features.take(batch, axis=0).take(self.columns, axis=1)
        values = torch.from_numpy((values - self.mean) / self.scale) + noise
        values *= torch.from_numpy(present.take(self.source_of, axis=1))
        values = torch.hstack([values, torch.from_numpy(present)])
        inputs = torch.tensordot(values, self.layer, 1) + self.offsets
        linear, units = inputs.split([1, self.output.shape[1]], -1)
        return linear[..., 0] + (units.relu() * kept * self.output).sum(-1)

    def _loss(self, batch, present):
        assay, kind, is_free, harm, weight = (own[torch.from_numpy(batch)] for own in self.labels)
        noise, kept = (
            own[self.stream.integers(len(own) - BATCH) :][:BATCH] for own in (self.noise, self.kept)
        )
        log_odds = self.log_odds(batch, present, noise, kept)
        intercept, slope = self.of_assay[assay].unbind(-1)
        rescaled = 3 * intercept + (self.of_set[kind] + slope).exp() * log_odds
        predicted = torch.where(is_free[:, None], rescaled, log_odds)
        errors = functional.binary_cross_entropy_with_logits(
            predicted, harm[:, None].expand_as(predicted), weight, reduction="none"
        )
        errors = (errors + SLOPE_PENALTY * slope.square() * (weight > 0)) / (weight > 0).sum(0)
        size = self.layer.square().sum() + self.output.square().sum()
        return errors.sum() + self.recipe.penalty * size

    def table(self):
        """Of the first copy, as `Network.table`, on the features' own scales."""
        fitted = self.layer[:, 0], self.offsets[0], self.output[0]
        layer, offsets, output = (own.detach().double().numpy() for own in fitted)
        slopes, intercepts = np.split(layer, [len(self.terms)])
        slopes, found = slopes / self.scale[:, None], {}
        for number, source in enumerate(self.sources):
            own = self.source_of == number
            found[source, INTERCEPT] = intercepts[number] - self.mean[own] @ slopes[own]
            found |= dict(zip(self.terms[own], slopes[own], strict=True))
        found |= {(OUTPUT, INTERCEPT): offsets, (OUTPUT, "weight"): np.append(1, output)}
        return pd.DataFrame(found, ["linear", *range(len(output))]).T


def averaged(tables):
    """The one network whose log odds are the mean of theirs."""
    linear = sum(table["linear"] for table in tables) / len(tables)
    units = pd.concat([table.drop(columns="linear") for table in tables], axis=1)
    units.loc[(OUTPUT, "weight")] /= len(tables)
    units.columns = [f"unit{number + 1}" for number in range(units.shape[1])]
    return Network(pd.concat([linear, units], axis=1).rename_axis(["source", "term"]))
