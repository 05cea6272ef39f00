"""`scan`, the changes that it reads, and the scorer beneath it."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError, PicncWarning
from picnc_r.methods.effects.changes import ChangeError, every_substitution, parse_change
from picnc_r.methods.effects.evidence import Evidence
from picnc_r.methods.effects.profiles import Homologs
from picnc_r.methods.effects.protein import Protein
from picnc_r.methods.effects.score import Scorer
from picnc_r.methods.effects.weights import Network, Weights
from picnc_r.methods.genome.reference import read_reference
from picnc_r.methods.homology.alignment import Alignment
from picnc_r.methods.homology.relatives import Relatives
from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS

PROTEIN = "MKTAYIAKQQQQSFVKSHFSRQLEERLGLI"


@pytest.mark.parametrize(
    ("spellings", "mutant", "consequence"),
    [
        (["A4T", "p.A4T", "p.Ala4Thr", "NP_1.2:p.(Ala4Thr)"], "MKTTYI", "missense"),
        (["A4del", "p.Ala4del", "A4delA"], "MKTYI", "inframe_deletion"),
        (["T3_Y5del", "p.Thr3_Tyr5del"], "MKI", "inframe_deletion"),
        (["A4_Y5insGW", "p.Ala4_Tyr5insGlyTrp"], "MKTAGWYI", "inframe_insertion"),
        (["T3_A4dup"], "MKTATAYI", "inframe_insertion"),
        (["p.Ala4delinsGlyTrp"], "MKTGWYI", "inframe_insertion"),
        (["A4=", "A4A"], "MKTAYI", "synonymous"),
        (["A4*", "p.Ala4Ter"], "MKT*YI", "stop_gained"),
    ],
)
def test_changes_are_read_as_people_write_them(spellings, mutant, consequence):
    for text in spellings:
        first, end, inserted, kind = parse_change(text, "MKTAYI")
        assert ("MKTAYI"[:first] + inserted + "MKTAYI"[end:], kind) == (mutant, consequence)


@pytest.mark.parametrize("text", ["G4T", "A0T", "A40T", "4T", "A4B", "Y5_T3del", "T3_Y5insG", ""])
def test_what_is_no_change_of_the_protein_is_refused(text):
    with pytest.raises(ChangeError):
        parse_change(text, "MKTAYI")


def test_the_network_is_as_the_manual_states_it():
    rows = {
        ("a", "intercept"): [1, 0, 0],
        ("a", "x"): [2, 1, -1],
        ("b", "intercept"): [0, 4, 0],
        ("b", "x"): [0, 0, 0],
        ("output", "intercept"): [-1, 0, 0.5],
        ("output", "weight"): [1, 3, 5],
    }
    x = {"x": np.array([1.0, -1.0])}
    evidence = [Evidence("a", x), Evidence("b", x, np.array([0, 0.5]))]
    found = Network(pd.DataFrame(rows, dtype=float).T).log_odds(evidence)
    assert list(found) == [2 + 3 * 1, -2 + 3 * 1 + 5 * 1.5]


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ({}, 1),
        ({"esm2_8m": 1}, 3),
        ({"esm2_650m": 1}, 30),
        ({"esm2_8m": 0.75, "esm2_650m": 0.25}, 9.75),
    ],
)
def test_each_language_model_has_its_network_and_a_size_between_mixes_them(models, expected):
    def network(model, weight):
        rows = {(source, "intercept"): [0] for source in ("a", model, "output")}
        rows |= {("a", "x"): [weight], (model, "x"): [2 * weight], ("output", "weight"): [1]}
        return Network(pd.DataFrame(rows, dtype=float).T)

    weights = Weights(
        {"esm2_8m": network("esm2_8m", 1), "esm2_650m": network("esm2_650m", 10)}, None
    )
    evidence = [Evidence(n, {"x": np.ones(1)}, share) for n, share in {"a": 1, **models}.items()]
    found = weights.explained(evidence)
    assert weights.log_odds(evidence) == found.pop("log_odds") == expected
    assert list(found) == [f"moved_{source.name}" for source in evidence]
    assert sum(found.values()) == expected


def test_a_sites_rate_is_its_changes_over_those_that_the_distances_imply():
    own = Protein(PROTEIN).residues
    rows = np.array([own, own], np.uint8)
    rows[0, :9] = rows[1, 6:15] = AMINO_ACIDS.index("W")  # each 30% away, and a cluster by itself
    protein = Protein(PROTEIN, Homologs(Alignment.of(PROTEIN, rows, np.arange(2))))
    _, found = protein.evidence(np.array([20, 2, 7]), np.full(3, AMINO_ACIDS.index("W")))
    expected = np.log((np.array([0, 1, 2]) + 0.3) / (2 * 0.3 + 0.3))
    np.testing.assert_allclose(found.features["rate_in_all"], expected)


def test_an_indel_scores_the_same_wherever_it_is_written_in_a_repeat():
    first, end, new = zip((8, 9, ""), (11, 12, ""), (7, 10, "KQ"), (3, 4, ""), strict=True)
    *in_repeat, outside = Scorer().indels([PROTEIN] * 4, first, end, new)
    assert len(set(in_repeat)) == 1 and in_repeat[0] < outside


@pytest.fixture(scope="module")
def proteins(simulated, tmp_path_factory):
    coding = read_reference(simulated["genome"], simulated["genes"]).coding
    genes = np.flatnonzero(coding.usable)[:3]
    sequences = dict(zip(coding.genes["gene"].iloc[genes], coding.proteins(genes), strict=True))
    file = tmp_path_factory.mktemp("scan") / "proteins.faa"
    file.write_text("".join(f">{name} a protein\n{own}*\n" for name, own in sequences.items()))
    return file, sequences


@pytest.fixture(scope="module")
def whole(proteins, simulation, tmp_path_factory):
    out = tmp_path_factory.mktemp("scanned")
    return picnc_r.scan(proteins[0], simulation.relatives, out=out, quiet=True), out


def test_a_scan_gives_every_substitution_the_score_that_a_genome_gives(whole, proteins, simulation):
    (result, out), sequences = whole, proteins[1]
    assert len(result.scores) == 19 * sum(map(len, sequences.values()))
    assert (out / "report.html").read_text().count("Substitutions of") >= 3
    genome = {name: simulation.files[name] for name in ("genome", "genes")}
    genes = pd.DataFrame({"gene": list(sequences)})
    sites = picnc_r.score(
        **genome, all_sites=True, transcripts=genes, relatives=simulation.relatives, quiet=True
    ).scores.query("consequence == 'missense' and splice_risk.isna()")
    change = sites["ref_aa"] + sites["aa_pos"].astype(str) + sites["alt_aa"]
    found = result.scores.set_index(["protein", "change"])["picnc"]
    np.testing.assert_allclose(found[list(zip(sites["gene"], change, strict=True))], sites["picnc"])


def test_listed_changes_keep_their_order_and_spelling(whole, proteins, simulation):
    file, sequences = proteins
    listed = whole[0].scores.sample(20, random_state=1)[["protein", "change", "picnc"]]
    name, own = next(iter(sequences.items()))
    others = [f"{own[20]}21del", f"p.({own[20]}21=)", f"{own[20]}21*", "A99999C"]
    table = pd.concat([listed, pd.DataFrame({"protein": name, "change": others})])
    with pytest.warns(PicncWarning, match="1 of 24 changes do not fit.*A99999C"):
        result = picnc_r.scan(file, simulation.relatives, changes=table, quiet=True)
    assert list(result.scores["change"]) == list(table["change"][:22])
    np.testing.assert_allclose(result.scores["picnc"][:20], listed["picnc"])
    assert 0 < result.scores["picnc"][20] < 1 and result.scores["picnc"][21] == 0
    assert list(result.skipped["change"]) == others[2:]
    with pytest.raises(PicncError, match="numbering from 1"):
        picnc_r.scan(file, simulation.relatives, changes=table[-3:], quiet=True)


def test_relatives_that_are_too_close_get_a_warning_until_distant_ones_join(tmp_path, recwarn):
    rng = np.random.default_rng(1)
    protein = rng.choice(list(AMINO_ACIDS), 320)
    changes = every_substitution(["".join(protein)])
    for name, share in (("close", 0.05), ("distant", 0.35)):
        redrawn = rng.choice(list(AMINO_ACIDS), (12, 320))
        rows = np.where(rng.random((12, 320)) < share, redrawn, protein)
        (tmp_path / f"{name}.fa").write_text("".join(f">p\n{''.join(row)}\n" for row in rows))
        scorer = Scorer(Relatives.open([tmp_path]))
        scorer.review(changes.proteins, scorer.substitutions(changes))
        assert ["too close" in str(w.message) for w in recwarn] == [True]
