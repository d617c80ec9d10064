"""Seeded damage to the files that jfer reads. Each must be read, or refused with a clear error.

    python tests/fuzz.py 2000           cases 0 to 1999
    python tests/fuzz.py 1 --first 417  case 417 alone

The cases run in a child process with capped memory and time, which is started again if one ends it.
"""

import argparse
import collections
import contextlib
import faulthandler
import hashlib
import io
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
import zipfile
from pathlib import Path

MOST_BYTES, MOST_SECONDS = 6 * 2**30, 60
WORDS = [
    *("", " ", "-1", "0", "1.5", "nan", "inf", "1e400", "9" * 30, "9" * 5000, "1048576", "²", "٣"),
    *("XFD1048576", "A0", "..", "/", "a/b", "\0", '"', "\n", ",", "é" * 300, "\ufeff", "=1", "[]"),
]
VALUES = [None, True, -1, 0, 3, 10**12, 0.5, float("nan"), "", "x", "0", [], [1], ["a", "a"], {}]


def flipped(rng, content):
    at, size = rng.randrange(len(content) + 1), rng.choice([1, 1, 4, 64])
    middle = rng.choice([rng.randbytes(size), b"", b"\xff" * size, content[at : at + size] * 2])
    return content[:at] if rng.random() < 0.15 else content[:at] + middle + content[at + size :]


def reworded(rng, content):
    """Other words in place of some, or lines dropped, doubled and swapped."""
    if rng.random() < 0.25:
        lines = content.splitlines(keepends=True)
        return b"".join(
            line * rng.choice([0, 1, 1, 1, 2]) for line in lines[:: rng.choice([1, -1])]
        )
    for _ in range(rng.choice([1, 1, 3])):
        if words := list(re.finditer(rng.choice([rb"[\w.]+", rb"[A-Z]*\d+"]), content)):
            word, new = (
                rng.choice(words),
                rng.choice([*map(str.encode, WORDS), rng.choice(words)[0]]),
            )
            content = content[: word.start()] + new + content[word.end() :]
    return content


def repacked(rng, content):
    """A sound archive with one damaged member, which gets past the checksums."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    name = rng.choice([*members, *[name for name in members if "worksheets" in name] * 20])
    head = 128 if name.endswith(".npy") and rng.random() < 0.7 else len(members[name])
    damage = rng.choice([flipped, reworded, reworded])
    members[name] = damage(rng, members[name][:head]) + members[name][head:]
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return packed.getvalue()


def edited(rng, value):
    """JSON with one part, at any depth, dropped or replaced."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.1:
        return rng.choice(VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = edited(rng, value[key])
    if rng.random() < 0.1:
        del value[key]
    return value


def damage(rng, file):
    content, ways = file.read_bytes(), [flipped, reworded, reworded]
    if file.suffix in (".xlsx", ".npz"):
        ways = [flipped, repacked, repacked]
    elif file.suffix == ".json":
        ways = [
            flipped,
            *[lambda rng, text: json.dumps(edited(rng, json.loads(text))).encode()] * 3,
        ]
    file.write_bytes(rng.choice(ways)(rng, content))


def forge(rng, file):
    """Edit a model, and compute its digests again as someone who meant to would."""
    import numpy as np
    import safetensors.numpy

    from jfer.storage import digest

    record, stored = json.loads(file.read_bytes()), file.with_name("arrays.safetensors")
    if (part := rng.choice(["card", "config", "arrays", "files", None, None])) is None:
        arrays = safetensors.numpy.load_file(stored)
        one = arrays[name := rng.choice(sorted(arrays))]
        others = [
            one[None],
            one.ravel()[:-1],
            one.ravel()[:0],
            one.astype(bool),
            np.full_like(one, 99),
        ]
        arrays[name] = np.array(
            rng.choice([*others, one * np.nan, arrays[rng.choice(sorted(arrays))]])
        )
        stored.write_bytes(safetensors.numpy.save(arrays))
        record["files"][stored.name] = hashlib.sha256(stored.read_bytes()).hexdigest()
    else:
        record[part] = edited(rng, record[part])
    del record["digest"]
    file.write_text(json.dumps(record | {"digest": digest(record)}))


def datasets(root):
    """Small sound datasets, each as its path and the files to damage."""
    import numpy as np
    from trees import casme2, picture, samm, sheet, text

    names = "path label subject onset apex fps box eyes aus gender age landmarks".split()  # noqa: SIM905
    cells = [0, 0, 25, "1 2 10 10", "3 4 11 5", "4+L10", "f", "20-29", "1 2 3 4 5 6"]
    rows = [names, *([f"{n}.png", "ab"[n % 2], f"s{n // 2}", *cells] for n in range(4))]
    for row in rows[1:]:
        picture(root / "own" / row[0])
    lines = [",".join(map(str, row)) for row in rows]
    yield (file := text(root / "own" / "clips.csv", *lines)), [file]
    sheet(file := root / "own" / "clips.xlsx", rows)
    yield file, [file]
    image = np.random.default_rng(0).integers(0, 256, (4, 16, 16), np.uint8)
    np.savez(file := root / "faces.npz", image=image, label=[0, 1, 0, 1], subject=list("aabb"))
    yield file, [file]
    for folder in (casme2(root / "casme2"), samm(root / "samm")):
        yield folder, sorted(folder.glob("*.xlsx"))

    def laid_out(name, pictures, files):
        for one in pictures:
            picture(root / name / one)
        return root / name, [text(root / name / file, *lines) for file, lines in files.items()]

    stem = "S005/001/S005_001_00000011"
    yield laid_out(
        "ckplus",
        [f"cohn-kanade-images/{stem}.png"],
        {
            f"Emotion/{stem}_emotion.txt": ["3.0000000e+00"],
            f"FACS/{stem}_facs.txt": ["9.0e+00 4.0e+00", "1.7e+01 0.0e+00"],
            f"Landmarks/{stem}_landmarks.txt": ["1 2", "3 4", "5 6"],
        },
    )
    yield laid_out(
        "rafdb",
        ["Image/original/train_1.jpg", "Image/original/test_1.jpg"],
        {
            "EmoLabel/list_patition_label.txt": ["train_1.jpg 5", "test_1.jpg 1"],
            "Annotation/manual/train_1_manu_attri.txt": [
                "3 4",
                "11 5",
                "7 9",
                "4 14",
                "9 14",
                1,
                0,
                4,
            ],
        },
    )
    faces = ["a.jpg 0 2 3 12 14 22.9 3", "a.jpg 1 5 6 16 15 50.1 6"]
    yield laid_out("expw", ["image/origin/a.jpg"], {"label/label.lst": faces})
    face = f"1/a.jpg,1,2,10,12,{';'.join(f'{n / 5};8' for n in range(68))},1,0.7,0"
    lists = {"training.csv": [face], "validation.csv": ["1/b.jpg,1,2,10,12,,6,0,0"]}
    yield laid_out("affectnet", [f"Manually_Annotated_Images/1/{n}.jpg" for n in "ab"], lists)
    votes = "Image name,neutral,happiness,surprise,sadness,anger,disgust,fear,contempt,unknown,NF"
    tables = {
        "fer2013.csv": ["emotion,pixels,Usage", f"3,{'7 ' * 2304},Training"],
        "fer2013new.csv": [votes, "fer0000000.png,8,1,1,0,0,0,0,0,0,0"],
    }
    yield laid_out("fer", [], tables)


def targets(root):
    """For each reader: the command, the files that it reads, and the way to damage them."""
    import numpy as np

    import jfer

    for path, files in datasets(root):
        yield ["check", path, "--json"], files, damage

    label = np.arange(24) % 3
    data = {"features": np.eye(3)[label] + 0.01 * np.arange(24)[:, None], "label": label}
    data |= {"subject": np.arange(24) // 6, "gender": np.resize(["f", "m"], 24)}
    np.savez(root / "features.npz", **data)
    keys = {"forest.trees": 2, "forest.min_group": 4, "protocol.kind": "kfold", "protocol.folds": 2}
    run = jfer.evaluate("attribute-forest", data, out=root / "run", overrides=keys).folder
    (table := root / "other.csv").write_bytes((run / "predictions.csv").read_bytes())
    records = [table, table, run / "predictions.csv", run / "metrics.json", run / "run.json"]
    yield ["compare", run, table, "--out", root / "compared"], records, damage

    for method, keys in (("attribute-forest", keys), ("fisher-top", {"select.keep": 2})):  # noqa: B020
        jfer.train(method, data, out=(model := root / method), overrides=keys, calibrate=False)
        files = [model / "model.json", model / "arrays.safetensors"]
        yield ["predict", model, root / "features.npz"], files, damage
        yield (
            ["predict", model, root / "features.npz"],
            files,
            lambda rng, file: forge(rng, file.with_name("model.json")),
        )


def work(root, cases):
    """Print each case's number, and then how it ended."""
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    from helpers import command

    warnings.simplefilter("ignore")
    known = list(targets(root))
    for arguments, *_ in known[::-1] + known:  # no command may balk at its own earlier output
        assert (sound := command(*arguments)).exit_code == 0, (arguments, sound.output)
    for case in cases:
        rng, (arguments, files, mutate) = random.Random(case), known[case % len(known)]
        sound = {file: file.read_bytes() for file in files}
        mutate(rng, file := rng.choice(files))
        os.write(1, f"{json.dumps([case, 'ended the process', file.name])}\n".encode())
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True, file=sys.__stderr__)
        try:
            outcome = ["read" if command(*arguments).exit_code == 0 else "refused", file.name]
        except BaseException:
            outcome = ["traceback", f"{file.name}\n{traceback.format_exc(limit=-4)[-1500:]}"]
        faulthandler.cancel_dump_traceback_later()
        os.write(1, f"{json.dumps([case, *outcome])}\n".encode())
        for file, content in sound.items():
            file.write_bytes(content)


def fuzz(count, first=0):
    """Each case's outcome, and what there is to say of it."""
    outcomes = {}
    while len(outcomes) < count:
        with tempfile.TemporaryDirectory() as root:
            line = [sys.executable, __file__, str(count - len(outcomes)), "--work", root]
            environment = os.environ | {
                "JFER_CACHE_DIR": f"{root}/cache",
                "JAX_NUM_CPU_DEVICES": "1",
            }
            done = subprocess.run(
                [*line, "--first", str(first + len(outcomes))], capture_output=True, env=environment
            )
        found = {case: rest for case, *rest in map(json.loads, done.stdout.splitlines())}
        assert found, done.stderr.decode()
        if done.returncode:
            found[max(found)][1] += "\n" + done.stderr.decode(errors="replace")[-1500:]
        outcomes |= found
    return outcomes


def failures(outcomes):
    return [
        f"Case {case}: {kind}: {text}"
        for case, (kind, text) in outcomes.items()
        if kind not in ("read", "refused")
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--work", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.work:
        work(given.work, range(given.first, given.first + given.count))
    else:
        outcomes = fuzz(given.count, given.first)
        counts = collections.Counter(kind for kind, _ in outcomes.values())
        sys.stdout.write("\n".join([*failures(outcomes), f"{dict(counts)}\n"]))
        sys.exit(bool(failures(outcomes)))
