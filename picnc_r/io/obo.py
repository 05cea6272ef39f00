"""Read an ontology in OBO format."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from picnc_r.errors import PicncError
from picnc_r.io.text import open_text

_TAG = re.compile(
    r"^[ \t]*(id|name|namespace|alt_id|subset|is_a|is_obsolete|replaced_by|relationship: *part_of)"
    r"[: ] *(.*)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Term:
    name: str
    namespace: str
    parents: list[str]  # by is_a and part_of, the links along which annotations hold
    subsets: list[str]


@dataclass(frozen=True)
class Ontology:
    is_slim: bool = False  # the file is itself a subset
    terms: dict[str, Term] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # merged and replaced IDs

    def lineage(self, name: str) -> set[str]:
        """A term and all above it; nothing for an unknown one."""
        found: set[str] = set()
        waiting = [self.aliases.get(name, name)]
        while waiting:
            if (term := waiting.pop()) in self.terms and term not in found:
                found.add(term)
                waiting += self.terms[term].parents
        return found


def read_obo(path: Path) -> Ontology:
    with open_text(path) as handle:
        header, *stanzas = re.split(r"^[ \t]*\[", handle.read(), flags=re.MULTILINE)
    ontology = Ontology(is_slim=bool(re.search(r"^ontology:.*subsets/", header, re.MULTILINE)))
    for stanza in stanzas:
        if not stanza.startswith("Term]"):
            continue
        text: dict[str, str] = {}
        ids: dict[str, list[str]] = defaultdict(list)
        for tag, value in _TAG.findall(stanza):
            text[tag] = value.strip()
            ids["is_a" if tag.endswith("part_of") else tag] += value.split()[:1]
        for term in ids["id"]:
            if ids["is_obsolete"] == ["true"]:
                ontology.aliases.update((term, new) for new in ids["replaced_by"][:1])
                continue
            name, namespace = text.get("name", term), text.get("namespace", "")
            ontology.terms[term] = Term(name, namespace, ids["is_a"], ids["subset"])
            ontology.aliases.update(dict.fromkeys(ids["alt_id"], term))
    if not ontology.terms:
        raise PicncError(f"{path} has no [Term] entries. Give an OBO file, such as go-basic.obo.")
    return ontology
