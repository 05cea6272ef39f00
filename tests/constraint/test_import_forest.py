import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from tests.support import rscript

# Factors are split by their codes, which follow the alphabet and start at 1.
NAMES = pd.DataFrame(
    {
        "ranger": ["GC", "SIFT", "class"],
        "picnc": ["gc", "sift_score", "sift_class"],
        "scale": [0.01, np.nan, -1],
        "offset": [np.nan, np.nan, 2],
    }
)
FIT = """setwd(args); v <- read.delim("variants.tsv"); set.seed(1)
v$sift[is.na(v$sift)] <- 1
x <- data.frame(GC = v$gc / 100, SIFT = v$sift, kmer = v$kmer,
                class = factor(ifelse(v$sift <= 0.05, "constrained", "tolerated")))
y <- factor(as.integer(v$sift + rnorm(nrow(v), sd = 0.2) < 0.1))
fit <- ranger::ranger(x = x, y = y, probability = TRUE, num.trees = 30, mtry = 1)
saveRDS(fit, "fit.rds"); saveRDS(ranger::ranger(x = x, y = v$gc, num.trees = 1), "regression.rds")
cat(sprintf("%.17g", predict(fit, x)$predictions[, "1"]))"""


def test_an_imported_forest_scores_as_ranger_does(simulated, tmp_path):
    files = {name: simulated[name] for name in ("genome", "genes", "vcf", "sift")}
    variants = picnc_r.annotate(**files, embedder="none", out=tmp_path, quiet=True).variants
    variants["theirs"] = np.array(rscript(FIT, tmp_path).split(), float)
    picnc_r.import_forest(tmp_path / "fit.rds", NAMES, embedder="none", out=tmp_path / "model")
    both = picnc_r.score(tmp_path / "model", **files, quiet=True).scores.merge(variants, on="id")
    # For a value exactly on a threshold, ranger's side is a matter of its own rounding.
    assert (abs(both["picnc"] - both["theirs"]) < 1e-10).mean() > 0.98

    with pytest.raises(PicncError, match=r"2 features .* are not ours: 'SIFT', 'class'"):
        picnc_r.import_forest(tmp_path / "fit.rds", NAMES[:1], embedder="none")
    with pytest.raises(PicncError, match="not a probability forest"):
        picnc_r.import_forest(tmp_path / "regression.rds", NAMES, embedder="none")
