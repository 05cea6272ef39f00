"""A trained model: which forest scores which gene, and its files. Scoring needs no R."""

import hashlib
import itertools
import json
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from picnc_r.engines.trees import Trees
from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.tasks import on_threads
from picnc_r.variants.coding import Coding

FORMAT_VERSION = 1
_DESCRIPTION = "model.json"
_SAME_GENOME_SHARE = 0.2  # of a sequence's proteins, identical to ones that were trained on
_DTYPES = {"sizes": "i4", "feature": "i4", "threshold": "f8", "left": "i4", "value": "f8"}


@dataclass(frozen=True, eq=False)
class Model:
    forests: Sequence[Trees]  # one for each left-out fold, then one grown on all folds
    folds: list[str]
    features: dict[str, str]  # name: group, in the trees' order
    embedder: dict[str, str | None]  # name, weights and identity
    sequence_folds: dict[str, int]  # by checksum of the bases
    protein_folds: dict[str, int]  # by checksum of the residues
    typical: dict[str, list[list[float]]]  # for each optional group, rows that stand for its values
    training: dict[str, object]  # the settings, for the reader

    def forest_of_each_gene(self, coding: Coding) -> np.ndarray:
        """An index into `forests`, such that no gene meets a forest that saw its chromosome.

        Sequences are known by their bases, so renaming or soft-masking them changes nothing.
        In another assembly of the training genome, genes are known by their proteins.
        """
        everything, sequence = len(self.folds), coding.column("sequence")
        by_bases = np.array([self.sequence_folds.get(c, -1) for c in coding.genome.checksums])
        forest = by_bases[sequence]
        for _, members in itertools.groupby(np.flatnonzero(forest < 0), sequence.__getitem__):
            genes = np.array(list(members))
            folds = np.array(
                [self.protein_folds.get(c, -1) for c in protein_checksums(coding, genes)]
            )
            known = folds[folds >= 0]
            same_genome = len(known) >= _SAME_GENOME_SHARE * len(genes)
            rest = Counter(known).most_common(1)[0][0] if same_genome else everything
            forest[genes] = np.where(folds >= 0, folds, rest) if same_genome else everything
        return forest

    def stand_ins(self, absent: Sequence[str]) -> list[tuple[float, dict[int, float]]]:
        """Weighted values, by column, to average over in place of absent feature groups."""
        choices = []
        for group in (group for group in absent if group in self.typical):
            columns = [i for i, name in enumerate(self.features) if self.features[name] == group]
            rows = self.typical[group]
            counted = Counter(map(tuple, rows)).items()
            choices.append(
                [(n / len(rows), dict(zip(columns, row, strict=True))) for row, n in counted]
            )
        return [
            (
                float(np.prod([w for w, _ in each])),
                {c: v for _, row in each for c, v in row.items()},
            )
            for each in itertools.product(*choices)
        ]

    def save(self, folder: Path) -> None:
        folder.mkdir()
        described = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "forests"}
        text = json.dumps({"format_version": FORMAT_VERSION, **described}, indent=1)
        (folder / _DESCRIPTION).write_text(text + "\n", encoding="utf-8")
        files = list(zip(_forest_files(folder, self.folds), self.forests, strict=True))
        on_threads(lambda pair: _save_forest(*pair), files)


def protein_checksums(coding: Coding, genes: np.ndarray) -> list[str]:
    return [hashlib.sha256(protein.encode()).hexdigest()[:12] for protein in coding.proteins(genes)]


def load_model(path: Path) -> Model:
    """From a model folder, or from the run folder that holds one."""
    folder = path / "model" if (path / "model" / _DESCRIPTION).exists() else path
    if not (folder / _DESCRIPTION).exists():
        raise PicncError(f"{path} holds no {_DESCRIPTION}. Give the --out folder of train or run.")
    journal.checksum(folder)
    try:
        described = json.loads((folder / _DESCRIPTION).read_text(encoding="utf-8"))
        if described.pop("format_version") > FORMAT_VERSION:
            raise PicncError(f"The model {folder} is of a newer format. Upgrade picnc to use it.")
        forests = on_threads(_load_forest, _forest_files(folder, described["folds"]))
        model = Model(forests, **described)
        if not all(forest.is_sound(len(model.features)) for forest in forests):
            raise ValueError("its trees do not hold together")
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise PicncError(f"The model {folder} is damaged ({error}). Copy it again.") from None
    return model


def _forest_files(folder: Path, folds: Sequence[str]) -> list[Path]:
    return [folder / f"forest-{name}.npz" for name in (*range(1, len(folds) + 1), "all")]


def _save_forest(path: Path, forest: Trees) -> None:
    """An npz file. NumPy's own writer compresses at a level that takes four times as long."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in vars(forest).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _load_forest(path: Path) -> Trees:
    with path.open("rb") as file, np.load(file) as arrays:
        return Trees(**{name: np.ascontiguousarray(arrays[name], t) for name, t in _DTYPES.items()})
