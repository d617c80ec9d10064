"""Events that people marked in ELAN: an `.eaf` file, or a folder of them."""

import re
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from jfer.datasets.columns import FACE
from jfer.datasets.dataset import Dataset
from jfer.datasets.readers.recordings.marked import Mark, find_video, read_marks
from jfer.errors import JferError
from jfer.media.files import printable

SUFFIX = ".eaf"

_LARGEST_BYTES = 2**26
_OF_EXPRESSIONS = re.compile(r"(?<![a-z])(face|facial)|expression|emotion", re.I)
_OF_FACE = re.compile(r"face (\d+)(?: \(\d+\))?")  # as `jfer spot` names tiers


def _document(file: Path) -> Element:
    if file.stat().st_size > _LARGEST_BYTES:
        raise JferError(f"{file} is over 64 MiB, the limit for an ELAN file.")
    try:
        return ElementTree.fromstring(file.read_bytes())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise JferError(f"{file} is not an ELAN file: {error}. Save it again in ELAN.") from error


def _video(file: Path, document: Element) -> tuple[Path, int]:
    """The first linked video, and the millisecond of it at which the annotations' clock starts."""
    linked = document.findall("HEADER/MEDIA_DESCRIPTOR")
    videos = [one for one in linked if not one.get("MIME_TYPE", "").startswith("audio")]
    media = videos[0].attrib if videos else {}
    urls = (media.get(key, "") for key in ("RELATIVE_MEDIA_URL", "MEDIA_URL"))
    links = [re.sub(r"^file:(//)?(/(?=[A-Za-z]:|\.))?", "", url) for url in urls]
    unquoted = [urllib.parse.unquote(link, errors="surrogateescape") for link in links]
    return find_video([*links, *unquoted], file), int(media.get("TIME_ORIGIN", 0))


def _expression_tiers(file: Path, document: Element) -> list[Element]:
    """Speech and gestures have tiers too, and must not count as expressions."""
    tiers = [
        tier for tier in document.findall("TIER") if tier.find("ANNOTATION/REF_ANNOTATION") is None
    ]
    named = [tier for tier in tiers if _OF_EXPRESSIONS.search(tier.get("TIER_ID", ""))]
    used = [tier for tier in tiers if len(tier)]
    if not named and len(used) > 1:
        names = ", ".join(tier.get("TIER_ID", "")[:40] for tier in used[:10])
        raise JferError(
            f"{file} has several tiers: {names}. "
            "Put 'expression' in the name of each one that holds expressions."
        )
    return named or used or tiers[:1]


def _marks(file: Path) -> Iterator[Mark]:
    document = _document(file)
    video, origin = _video(file, document)
    seconds = {
        slot.get("TIME_SLOT_ID"): f"{(int(slot.attrib['TIME_VALUE']) + origin) / 1000:.3f}"
        for slot in document.findall("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    boxes = {
        one.get("ANNOTATION_REF"): one.findtext("ANNOTATION_VALUE", "")
        for one in document.findall("TIER[@LINGUISTIC_TYPE_REF='box']/ANNOTATION/REF_ANNOTATION")
    }
    tiers = _expression_tiers(file, document)
    if not tiers:
        yield Mark(printable(file.name), video)
    for tier in tiers:
        name, subject = tier.get("TIER_ID", ""), tier.get("PARTICIPANT", "")
        annotations = tier.findall("ANNOTATION/ALIGNABLE_ANNOTATION")
        face = {FACE: match[1]} if (match := _OF_FACE.fullmatch(name)) else {}
        # An annotation that was added by hand has no box, and takes that of the one before.
        box = next(filter(None, (boxes.get(one.get("ANNOTATION_ID")) for one in annotations)), "")
        if not annotations:
            yield Mark(
                f"{printable(file.name)}, tier '{name}'", video, subject, cells=frozendict(face)
            )
        for index, one in enumerate(annotations, start=1):
            start, end = (seconds.get(one.get(f"TIME_SLOT_REF{side}"), "") for side in (1, 2))
            box = boxes.get(one.get("ANNOTATION_ID")) or box
            where = f"{printable(file.name)}, tier '{name}', annotation {index}"
            unusable = "" if start and end else f"{where} has no times of its own"
            text = one.findtext("ANNOTATION_VALUE", "").strip()
            yield Mark(where, video, subject, start, end, text, frozendict(face, box=box), unusable)


def read_elan(name: str, files: Sequence[Path], *, as_recordings: bool = False) -> Dataset:
    """Read the tiers of expressions. A tier's participant is the subject."""
    marks: list[Mark] = []
    for file in files:
        try:
            marks += _marks(file)
        except (ValueError, OverflowError) as error:
            raise JferError(
                f"{file} has a time that is no number. Save it again in ELAN."
            ) from error
    return read_marks("elan", name, marks, as_recordings=as_recordings)
