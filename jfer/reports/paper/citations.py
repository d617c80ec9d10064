"""What the known datasets and methods are called in print, and which works to cite for them.

`references.bib` has only the fields that were checked against a source.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted


class Cited(NamedTuple):
    """A name or a phrase, and the keys of its references."""

    text: str
    keys: tuple[str, ...] = ()


# The first three are in the order of MEGC 2019's tables.
DATASETS = frozendict(
    {
        "smic": Cited("SMIC", ("li2013smic",)),
        "casme2": Cited("CASME II", ("yan2014casme2",)),
        "samm": Cited("SAMM", ("davison2018samm",)),
        "casme": Cited("CASME", ("yan2013casme",)),
        "casme3": Cited("CAS(ME)³", ("li2022casme3",)),
        "mmew": Cited("MMEW", ("ben2021mmew",)),
        "4dme": Cited("4DME", ("li2022fourdme",)),
        "casme_sq": Cited("CAS(ME)²", ("qu2017casmesq",)),
        "samm_long": Cited("SAMM Long Videos", ("yap2020sammlv",)),
        "ckplus": Cited("CK+", ("lucey2010ckplus",)),
        "cremad": Cited("CREMA-D", ("cao2014cremad",)),
        "ravdess": Cited("RAVDESS", ("livingstone2018ravdess",)),
        "afew": Cited("AFEW", ("dhall2012afew",)),
        "rafdb": Cited("RAF-DB", ("li2017rafdb",)),
        "expw": Cited("ExpW", ("zhang2018expw",)),
        "affectnet": Cited("AffectNet", ("mollahosseini2017affectnet",)),
        "fer2013": Cited("FER2013", ("goodfellow2013fer",)),
        "ferplus": Cited("FER+", ("goodfellow2013fer", "barsoum2016ferplus")),
    }
)
BENCHMARKS = frozendict(
    megc2019=Cited("the MEGC 2019 composite", ("see2019megc",)),
    megc2018=Cited("the MEGC 2018 composite", ("yap2018megc",)),
    cd6me=Cited("the CD6ME benchmark", ("varanka2022leakage",)),
    ferplus=Cited("the labels of FER+", ("barsoum2016ferplus",)),
)
METHODS = frozendict(
    {
        "flow-autoencoder": Cited("after Wen et al.", ("wen2021apex",)),
        "fisher-top": Cited("after Zhang et al.", ("zhang-fisher",)),
        "cnn-lstm": Cited("after Chen et al.", ("chen-video",)),
        "au-bayes": Cited("after Xie et al.", ("xie2016units",)),
        "attribute-forest": Cited("after Liao and Xu", ("liao-attributes",)),
        "ststnet": Cited("after Liong et al.", ("liong2019ststnet",)),
        "sssnet": Cited("after Varanka et al.", ("varanka2021sssnet",)),
    }
)
TVL1 = Cited("TV-L1 optical flow", ("zach2007tvl1",))
LBP_TOP = Cited("LBP-TOP histograms", ("zhao2007lbptop",))
DINOV2 = Cited("DINOv2", ("oquab2024dinov2",))
JAX = Cited("JAX", ("bradbury2018jax",))


def dataset_title(name: str) -> str:
    """`CASME II` for `casme2`. Any other name stays."""
    return DATASETS.get(name, Cited(name)).text


def dataset_order(names: Iterable[str]) -> list[str]:
    """The known datasets in their usual order, and then the others."""
    given = set(names)
    return [name for name in DATASETS if name in given] + natsorted(given - DATASETS.keys())


def bibtex(keys: Iterable[str]) -> str:
    """The entries with those keys, each once."""
    text = Path(__file__).with_name("references.bib").read_text(encoding="utf-8")
    entries = {found[1]: found[0] for found in re.finditer(r"@\w+\{([^,]+),.*?\n\}\n", text, re.S)}
    return "\n".join(entries[key] for key in dict.fromkeys(keys))
