"""`predict` on simulated candidates beside plain NumPy, and its accuracy on real cycles.

`python -m benchmarks.bench_selection candidates` runs one part: candidates, barley or imputation.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

from benchmarks.bench_breeding import families, write_plink
from benchmarks.harness import FAST, ONE_CORE, measure, measure_command, report, run_parts, skip
from picnc_r.core.workers import ALL_CORES
from tests.checkout import DATA, PICNC

CANDIDATES, MARKERS, FITTED = 100_000, 10_000, 500
# NumPy scripts that are given the marker effects. The plain one reads blocks with bed-reader. The
# tuned one unpacks bytes by a table, so few markers at a time that they stay in the cache.
_SCRIPT = """
import sys
import numpy as np
bed, effects, out = sys.argv[1], np.load(sys.argv[2]), sys.argv[3]
ids = [line.split()[1] for line in open(bed[:-3] + "fam")]
total = np.zeros(len(ids))
{}
with open(out, "w") as file:
    file.writelines(f"{{name}}\\t{{value}}\\n" for name, value in zip(ids, total.tolist()))
"""
_PLAIN = """
from bed_reader import open_bed
with open_bed(bed, num_threads=1) as reader:
    for start in range(0, len(effects), 100):
        mean, effect = effects[start : start + 100].T
        dosages = reader.read(np.s_[:, start : start + 100], dtype="float64")
        total += np.where(np.isnan(dosages), mean, dosages) @ effect
"""
_TUNED = """
packed = np.memmap(bed, np.uint8, "r", 3).reshape(len(effects), -1)
calls = np.array([2, np.nan, 1, 0])[np.arange(256)[:, None] >> [0, 2, 4, 6] & 3]
for start in range(0, len(effects), 8):
    mean, effect = effects[start : start + 8].T
    dosages = calls.take(packed[start : start + 8], axis=0).reshape(len(mean), -1)
    np.copyto(dosages, mean[:, None], where=np.isnan(dosages))
    total += effect @ dosages
"""
# The same as the plain one, but with standard errors too. It is given the fitted calls and P.
_ERRORS = """
from bed_reader import open_bed
fitted, precision = np.load(sys.argv[2][:-4] + ".npz").values()
mean, effect = effects.T
with open_bed(bed, num_threads=1) as reader:
    for start in range(0, len(ids), 2000):
        codes = np.nan_to_num(reader.read(np.s_[start : start + 2000, :], dtype="float64") - mean)
        shared = codes @ fitted
        errors = (codes**2).sum(axis=1) - (shared @ precision * shared).sum(axis=1)
        total[start : start + 2000] = codes @ effect
"""
PEERS = {"plain NumPy": _SCRIPT.format(_PLAIN), "tuned NumPy": _SCRIPT.format(_TUNED)}


def random_candidates(path, rng, count, missing):
    """Random bytes of four calls each. `predict` rightly warns that they are unrelated lines."""
    write_plink(path, [np.zeros((MARKERS, 1), np.int8)])
    path.with_suffix(".fam").write_text("".join(f"0 C{i} 0 0 0 -9\n" for i in range(count)))
    with path.open("wb") as bed:
        bed.write(b"\x6c\x1b\x01")
        for _ in range(MARKERS // 100):
            codes = np.frombuffer(rng.bytes(100 * count // 4), np.uint8)
            codes = codes ^ (codes & ~(codes >> 1) & 0x55) * 3  # missing becomes heterozygous
            gaps = rng.integers(len(codes), size=int(4 * missing * len(codes)))
            codes[gaps] = codes[gaps] & 0xFC | 1
            bed.write(codes.tobytes())
    return path


def ours(model, bed, warm_up, settings):
    import picnc_r

    picnc_r.predict(model, warm_up, **ONE_CORE | settings)
    return lambda: picnc_r.predict(model, bed, **ONE_CORE | settings).predictions["predicted"]


def run_script(script, files, threads):
    limit = f"OPENBLAS_NUM_THREADS={threads}"
    return measure_command("env", limit, sys.executable, "-c", script, *files)


def candidates(folder):
    import picnc_r

    rng, model = np.random.default_rng(1), folder / "fit"
    calls = families(rng, FITTED, MARKERS)
    genetic = rng.normal(size=MARKERS) @ calls
    y = genetic / genetic.std() + rng.normal(size=FITTED)
    records = pd.DataFrame({"id": [f"L{i}" for i in range(FITTED)], "y": y})
    fitted = write_plink(folder / "fitted.bed", [calls])
    effects = picnc_r.gblup(records, fitted, trait="y", out=model, **FAST).marker_effects
    np.save(folder / "effects.npy", np.c_[2 * effects["frequency"], effects["effect"]])
    warm_up = random_candidates(folder / "few.bed", rng, 40, 0.01)
    bed = random_candidates(folder / "new.bed", rng, CANDIDATES, 0.01)
    words = ["--model", model, "--genotypes", bed, "--out", folder / "out", "--overwrite"]
    words = [PICNC, "predict", *words, "--quiet"]
    function = measure(ours, model, bed, warm_up, {"se": False, "impute": "mean"})
    command = measure_command(*words, "--threads", 1, "--no-se", "--impute", "mean")
    for name, script in PEERS.items():
        files = bed, folder / "effects.npy", folder / "peer.tsv"
        peer = run_script(script, files, 1)
        note = f"they differ by {np.ptp(function.value - np.loadtxt(files[-1], usecols=1)):.0e}"
        report(f"predict, {CANDIDATES:,} x {MARKERS:,}, 1% missing", function, name, peer, note)
        report("The whole command", command, name, peer)
    centred = calls - 2 * effects[["frequency"]].to_numpy()
    np.savez(folder / "effects.npz", centred, np.linalg.inv(centred.T @ centred + np.eye(FITTED)))
    scripts = {"plain NumPy": PEERS["plain NumPy"], "with errors": _SCRIPT.format(_ERRORS)}
    for threads in sorted({1, ALL_CORES.cores}):
        peers = {name: run_script(script, files, threads) for name, script in scripts.items()}
        defaults = {
            "function": measure(ours, model, bed, warm_up, {"threads": threads}),
            "command": measure_command(*words, "--threads", threads),
        }
        for (step, found), name in product(defaults.items(), peers):
            title = f"The {step}'s defaults (neighbours, and errors), threads: {threads}"
            report(title, found, name, peers[name])


def barley(_):
    """Each cycle from those before it, as in docs/selection.md."""
    import picnc_r

    if not (data := DATA / "breeding/barley_deleterious").exists():
        skip("barley", "no reference data")
        return
    records = pd.read_csv(data / "phenotypes.tsv", sep="\t")
    records.columns = ["id", "cycle", "type", "yield", "height", "DON"]
    dosages = pd.read_csv(data / "dosages.tsv.gz", sep="\t")
    goal = {"trait": ["yield", "DON"], "lower": "DON", "index": ["yield=1", "DON=1"]}
    for cycle in ("C2", "C3"):
        earlier, new = records[records["cycle"] < cycle], records[records["cycle"] == cycle]
        fit = picnc_r.gblup(earlier, dosages[["snp", *earlier["id"]]], **goal, **FAST)
        ranked = picnc_r.predict(fit, dosages[["snp", *new["id"]]], **ONE_CORE).index
        seen = ranked.merge(new).dropna(subset=goal["trait"])
        print(f"{cycle}: {len(seen)} lines with records, from {len(earlier)}")
        for trait in goal["trait"]:
            r, kept = seen[trait].corr(seen[f"predicted_{trait}"]), seen["rank"] <= 20
            low, high = np.tanh(np.arctanh(r) + np.array([-1.96, 1.96]) / np.sqrt(len(seen) - 3))
            gains = seen[[f"predicted_{trait}", trait]].apply(
                lambda v, k=kept: v[k].mean() - v.mean()
            )
            error = seen[trait].std() * np.sqrt(1 / kept.sum() - 1 / len(seen))
            print(
                f"  {trait}: r {r:.2f} ({low:.2f} to {high:.2f}); mean {seen[trait].mean():.2f}; "
                f"the best 20 ({kept.sum()} with records) gain {gains.iloc[1]:.2f} for a predicted "
                f"{gains.iloc[0]:.2f}; a random 20 have an SD of {error:.2f}"
            )


def imputation(_):
    """SoyNAM's lines, with their real missing calls: 40% are predicted from the others."""
    from picnc_r.estimators import GBLUP

    if not (data := DATA / "breeding/soynam_12_families").exists():
        skip("imputation", "no reference data")
        return
    genotypes = pd.read_csv(data / "genotypes.csv.gz", index_col="id")
    plots = pd.read_csv(data / "plots.csv.gz").query("role == 'line'")
    deviations = plots["yield"] - plots.groupby("environ")["yield"].transform("mean")
    y = deviations.groupby(plots["strain"]).mean().reindex(genotypes.index)
    is_new = np.random.default_rng(1).random(len(y)) < 0.4
    seen, new = y.notna() & ~is_new, y.notna() & is_new
    for method in ("auto", "mean"):
        found = GBLUP(impute=method).fit(genotypes[seen], y[seen]).predict(genotypes[new])
        print(f"{method}: r {np.corrcoef(found, y[new])[0, 1]:.3f} over {new.sum()} lines")


def main(names=()):
    run_parts([candidates, barley, imputation], names)


if __name__ == "__main__":
    main(sys.argv[1:])
