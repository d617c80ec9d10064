"""A recording's events as an ELAN file (EAF 3.0), with a tier for each face."""

import datetime
import mimetypes
import os
import re
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from jfer.deployment.spotting.events import Event, Spotted, event_cells
from jfer.media.opening import open_clip
from jfer.media.spans import frame_times

_SCHEMA = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_TYPE, _ONE_TO_ONE = "expression", "Symbolic_Association"
_DEFINITIONS = (
    ("LINGUISTIC_TYPE", {"LINGUISTIC_TYPE_ID": _TYPE, "TIME_ALIGNABLE": "true"}),
    (
        "LINGUISTIC_TYPE",
        {"LINGUISTIC_TYPE_ID": "box", "TIME_ALIGNABLE": "false", "CONSTRAINTS": _ONE_TO_ONE},
    ),
    ("CONSTRAINT", {"STEREOTYPE": _ONE_TO_ONE, "DESCRIPTION": "One for each parent annotation"}),
)


def _tiers(spotted: Spotted) -> Iterator[tuple[str, list[Event]]]:
    """Each face's events. A tier holds no two at once, so those go on to `0 (2)` and so on."""
    for face in range(len(spotted.movements)):
        tiers: list[list[Event]] = []
        for event in (event for event in spotted.events if event.face == face):
            free = [tier for tier in tiers if tier[-1].span.offset <= event.span.onset]
            if free:
                free[0].append(event)
            else:
                tiers.append([event])
        for number, events in enumerate(tiers or [[]], start=1):
            yield f"{face} ({number})" if number > 1 else str(face), events


def _played_seconds(spotted: Spotted) -> np.ndarray:
    """Each frame's time in a player, which knows nothing of a rate that was given."""
    with open_clip(spotted.path) as clip:
        own = frame_times(clip, None)
    return spotted.seconds if own is None else own


def elan_file(spotted: Spotted, folder: Path) -> bytes:
    """The file that is to lie in `folder`. It links to the video, and is dated as that is."""
    video, add = spotted.path.absolute(), ElementTree.SubElement
    date = datetime.datetime.fromtimestamp(int(video.stat().st_mtime), datetime.UTC).isoformat()
    root = ElementTree.Element(
        "ANNOTATION_DOCUMENT", _SCHEMA, AUTHOR="jfer", DATE=date, FORMAT="3.0", VERSION="3.0"
    )
    header = add(root, "HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds")
    relative = urllib.parse.quote(os.fsencode(Path(os.path.relpath(video, folder)).as_posix()))
    add(
        header,
        "MEDIA_DESCRIPTOR",
        MEDIA_URL=video.as_uri(),
        RELATIVE_MEDIA_URL=relative if relative.startswith("../") else f"./{relative}",
        MIME_TYPE=mimetypes.guess_file_type(video)[0] or "video/*",
    )
    add(header, "PROPERTY", NAME="lastUsedAnnotationId").text = str(2 * len(spotted.events))
    order, slots, played = add(root, "TIME_ORDER"), [], _played_seconds(spotted)

    for face, events in _tiers(spotted):
        tier = add(root, "TIER", LINGUISTIC_TYPE_REF=_TYPE, TIER_ID=f"face {face}")
        # Of several people, a reader of the file must know which one a tier means.
        boxes = ElementTree.Element(
            "TIER", LINGUISTIC_TYPE_REF="box", PARENT_REF=f"face {face}", TIER_ID=f"box {face}"
        )
        root.extend([boxes] if len(spotted.movements) > 1 else [])
        for event in events:
            ends = event.span.onset, event.span.offset
            slots += [round(1000 * played[position]) for position in ends]
            annotation = add(
                add(tier, "ANNOTATION"),
                "ALIGNABLE_ANNOTATION",
                ANNOTATION_ID=f"a{len(slots) // 2}",
                TIME_SLOT_REF1=f"ts{len(slots) - 1}",
                TIME_SLOT_REF2=f"ts{len(slots)}",
            )
            add(annotation, "ANNOTATION_VALUE").text = _NOT_IN_XML.sub("", event.caption)
            box = add(
                add(boxes, "ANNOTATION"),
                "REF_ANNOTATION",
                ANNOTATION_ID=f"a{len(spotted.events) + len(slots) // 2}",
                ANNOTATION_REF=f"a{len(slots) // 2}",
            )
            add(box, "ANNOTATION_VALUE").text = event_cells(spotted, event)["box"]
    for number, time in sorted(enumerate(slots, start=1), key=lambda slot: slot[1]):
        add(order, "TIME_SLOT", TIME_SLOT_ID=f"ts{number}", TIME_VALUE=str(time))
    for tag, attributes in _DEFINITIONS:
        add(root, tag, attributes)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "UTF-8", xml_declaration=True)
