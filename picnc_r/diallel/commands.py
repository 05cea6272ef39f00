"""The `picnc diallel` commands on profiles (Feher, Lisec and others 2014)."""

from typing import Annotated

import pandas as pd

from picnc_r.diallel import findings, steps
from picnc_r.diallel.data import read_diallel
from picnc_r.diallel.inheritance import announce_limma, inheritance_classes
from picnc_r.diallel.normalisation import normalised, on_a_log_scale
from picnc_r.diallel.options import (
    Batch,
    Profiles,
    Samples,
    Scaling,
    Testing,
    TraitTest,
    Validation,
)
from picnc_r.io.table import TableOptions
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import Common
from picnc_r.running.result import Result


@command
def normalise(
    profiles: Profiles,
    samples: Samples,
    *,
    batch: Batch = (),
    scaling: Scaling,
    reading: TableOptions,
) -> Result:
    """Take logarithms, remove batch effects, blank outliers and correct for sample amount."""
    diallel = read_diallel(profiles, samples, reading)
    return findings.normalised(normalised(diallel, batch, scaling, as_published=True))


@command
def classify(
    profiles: Profiles,
    samples: Samples,
    *,
    testing: Testing,
    scaling: Scaling,
    reading: TableOptions,
) -> Result:
    """Label each feature in each hybrid from -2 (below both parents) to 2 (above both).

    Logarithms are taken as given; raw levels and counts are normalised first.
    """
    announce_limma()
    given = read_diallel(profiles, samples, reading)
    diallel = on_a_log_scale(given, testing.batch, scaling).only(testing.only)
    return findings.classified(inheritance_classes(diallel, testing.alpha, testing.batch))


@command
def rank(
    profiles: Profiles,
    samples: Samples,
    *,
    testing: Testing,
    validation: Validation,
    scaling: Scaling,
    reading: TableOptions,
    common: Common,
) -> Result:
    """Find the classes that parental profiles predict, and rank the features that do it."""
    announce_limma()
    engine = steps.classifying_engine(validation, common)
    given = read_diallel(profiles, samples, reading)
    diallel = on_a_log_scale(given, testing.batch, scaling).only(testing.only)
    classes = inheritance_classes(diallel, testing.alpha, testing.batch)
    ranked, _ = steps.rank_features(diallel, classes.labels, validation, engine)
    return findings.joined(ranked, findings.classified(classes))


@command
def predict(
    profiles: Profiles,
    samples: Samples,
    *,
    trait: Annotated[str, "column of --samples to predict"],
    testing: Testing,
    validation: Validation,
    test: TraitTest,
    scaling: Scaling,
    reading: TableOptions,
    common: Common,
) -> Result:
    """Test whether parental profiles predict a trait, and predict the crosses not yet made."""
    announce_limma()
    as_published = validation.protocol == "paper"
    engine = steps.classifying_engine(validation, common) if as_published else None
    given = read_diallel(profiles, samples, reading)
    diallel = on_a_log_scale(given, testing.batch, scaling).only(testing.only)
    observed = steps.observed_trait(diallel, trait, validation, test)
    if not diallel.profiled["is_hybrid"].any():
        journal.warn("No hybrid has a profile, so there are no classes to rank features by.")
        return steps.predict_trait(diallel, pd.DataFrame(), observed, None, validation, test)
    classes = inheritance_classes(diallel, testing.alpha, testing.batch)
    order = steps.rank_features(diallel, classes.labels, validation, engine)[1] if engine else None
    predicted = steps.predict_trait(diallel, classes.labels, observed, order, validation, test)
    return findings.joined(predicted, findings.classified(classes))


@command
def run(
    profiles: Profiles,
    samples: Samples,
    *,
    trait: Annotated[str | None, "column of --samples to predict"] = None,
    testing: Testing,
    validation: Validation,
    test: TraitTest,
    scaling: Scaling,
    reading: TableOptions,
    common: Common,
) -> Result:
    """Normalise, classify, rank and, with a trait, predict.

    All samples are normalised together; --only applies to the steps after that.
    """
    announce_limma()
    engine = steps.classifying_engine(validation, common)
    given = read_diallel(profiles, samples, reading)
    cleaned = normalised(given, testing.batch, scaling, validation.protocol == "paper")
    diallel = cleaned.diallel.only(testing.only)
    observed = steps.observed_trait(diallel, trait, validation, test) if trait else None
    classes = inheritance_classes(diallel, testing.alpha, ())
    ranked, order = steps.rank_features(diallel, classes.labels, validation, engine)
    parts = [ranked, findings.classified(classes), findings.normalised(cleaned)]
    if observed:
        parts.insert(
            0, steps.predict_trait(diallel, classes.labels, observed, order, validation, test)
        )
    return findings.joined(*parts, summaries=1 + bool(observed))
