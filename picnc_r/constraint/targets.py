"""The top variants that a base editor can reach."""

import pandas as pd

# A base editor makes C to T or A to G; on the other strand these read G to A and T to C.
_EDITS = pd.DataFrame(
    {"editor": ["CBE", "CBE", "ABE", "ABE"], "strand": ["+", "-", "+", "-"]},
    index=["C>T", "G>A", "A>G", "T>C"],
)
_SHOWN = ["chrom", "pos", "ref", "alt", "id", "gene", "consequence", "picnc", "percentile"]


def edit_targets(scores: pd.DataFrame, percentile: float, restore: bool) -> pd.DataFrame:
    """Top variants that a base editor can turn back to REF or, unless `restore`, can make."""
    top = scores[scores["percentile"] >= percentile]
    before, after = (top["alt"], top["ref"]) if restore else (top["ref"], top["alt"])
    edits = top[[*_SHOWN, *top.columns.intersection(["maf"])]].assign(edit=before + ">" + after)
    return edits.join(_EDITS, on="edit", how="inner").reset_index(drop=True)
