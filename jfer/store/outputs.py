"""The one rule for `--out`, and for any other place where a command puts results.

1. A file is replaced only if the same command wrote exactly that content under that name. A hidden
   list of checksums in each folder says which those are.
2. One command at a time writes in a folder.
3. The files of a result are all drafted before any is put in place, so a failure leaves what was
   there.
"""

import contextlib
import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

lazy import filelock

from jfer.errors import JferError
from jfer.storage import drafted, remove_drafts

_CHECKSUMS = ".jfer-written"
_LOCK = ".lock"
_ENTRY = re.compile(r"[0-9a-f]{16} [0-9a-f]{64}\n")  # a kill may have left half of one before it

# No other command adds to the list of a folder that is held, so it is read only once.
_held_checksums: dict[Path, set[str]] = {}


class Contents(NamedTuple):
    """What a command keeps in its folder.

    Attributes:
        owner: what messages call the whole, such as `run`.
        files: the files that the command writes, and may write again.
        record: the JSON file that marks the folder as the command's, if it has one.
        keys: some keys that the record always has.
        is_exclusive: whether the folder must be empty before its first use.
        is_final: whether the files are written once and never replaced, so need no checksums.
    """

    owner: str
    files: tuple[str, ...] = ()
    record: str = ""
    keys: frozenset[str] = frozenset()
    is_exclusive: bool = True
    is_final: bool = False


def _name_hash(contents: Contents, name: str) -> str:
    """File names may identify people, so the list holds none."""
    return hashlib.sha256(os.fsencode(f"{contents.owner}/{name}")).hexdigest()[:16]


def _entry(contents: Contents, name: str, content: bytes) -> str:
    return f"{_name_hash(contents, name)} {hashlib.sha256(content).hexdigest()}\n"


def _file_entry(contents: Contents, name: str, file: Path) -> str:
    with file.open("rb") as stream:
        return f"{_name_hash(contents, name)} {hashlib.file_digest(stream, 'sha256').hexdigest()}\n"


def _with_names(entries: Iterable[str]) -> set[str]:
    return {key for entry in entries for key in (entry, entry.partition(" ")[0])}


def _checksums(folder: Path) -> set[str]:
    """The entries of a folder's list, and also the hash of each entry's name."""
    if folder in _held_checksums:
        return _held_checksums[folder]
    try:
        return _with_names(_ENTRY.findall((folder / _CHECKSUMS).read_text(encoding="latin-1")))
    except FileNotFoundError, NotADirectoryError:
        return set()


def _add_checksums(folder: Path, entries: Iterable[str]) -> None:
    """The list only grows, so it is right whenever the command is killed."""
    known = _checksums(folder)
    added = [entry for entry in entries if entry not in known]
    with (folder / _CHECKSUMS).open("a", encoding="latin-1") as checksums:
        checksums.write("".join(added))
    known |= _with_names(added)


def is_listed(file: Path, contents: Contents) -> bool:
    """Whether the command has ever written a file of that name in that folder."""
    return _name_hash(contents, file.name) in _checksums(file.parent)


def check_replaceable(folder: Path, contents: Contents, names: Iterable[str]) -> None:
    """Refuse if one of these files exists and is not as the same command left it."""
    known = _checksums(folder)
    for name in names:
        file = folder / name
        if not file.exists(follow_symlinks=False):
            continue
        if _name_hash(contents, name) not in known:
            cause = f"exists, and is not listed as part of a {contents.owner} that jfer wrote"
        elif not file.is_file() or _file_entry(contents, name, file) not in known:
            cause = "was changed after jfer wrote it"
        else:
            continue
        raise JferError(f"{file} {cause}. Move it, or give another --out.")


def write_files(
    folder: Path,
    contents: Contents,
    files: Mapping[str, bytes | str] | Iterable[tuple[str, bytes | str]],
) -> list[Path]:
    """Write the files of one result, in the order given, or none of them. Returns their paths."""
    drafts, entries = {}, []
    with contextlib.ExitStack() as stack:
        for name, content in files.items() if isinstance(files, Mapping) else files:
            encoded = content.encode() if isinstance(content, str) else content
            drafts[name] = stack.enter_context(drafted(folder / name, encoded))
            entries.append(_entry(contents, name, encoded))
        check_replaceable(folder, contents, drafts)
        if not contents.is_final:
            _add_checksums(folder, entries)
        return [draft.replace(folder / name) for name, draft in drafts.items()]


def replace_files(folder: Path, contents: Contents, files: Mapping[str, bytes | str]) -> list[Path]:
    """`write_files`, and then remove those of `contents.files` that this result does not have."""
    outdated = [name for name in _present(folder, contents) if name not in files]
    check_replaceable(folder, contents, outdated)
    written = write_files(folder, contents, files)
    for name in outdated:
        (folder / name).unlink()
    return written


@contextlib.contextmanager
def _only_writer(place: Path, lock_file: Path) -> Iterator[None]:
    """Keep other commands from writing a file or in a folder."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(lock_file).acquire(blocking=False)
    except filelock.Timeout as error:
        message = f"Another command is using {place}. Wait, or give another --out."
        raise JferError(message) from error
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock_file.unlink()


@contextlib.contextmanager
def writing(file: Path, contents: Contents) -> Iterator[Path]:
    """An empty draft to fill, for a file too large for memory. It is put in place at the end."""
    with _only_writer(file, file.with_name(f".{file.name}{_LOCK}")):
        remove_drafts(file)  # of a command that was killed
        with drafted(file, b"") as draft:
            yield draft
            check_replaceable(file.parent, contents, [file.name])
            _add_checksums(file.parent, [_file_entry(contents, file.name, draft)])
            draft.replace(file)


def _has_record(folder: Path, contents: Contents) -> bool:
    """Whether the file under the record's name is one, and not a namesake of the user's."""
    try:
        return json.loads((folder / contents.record).read_bytes()).keys() >= contents.keys
    except OSError, ValueError, AttributeError, RecursionError:
        return False


def _lacks_checksums(folder: Path, contents: Contents) -> bool:
    """True of a folder from jfer 0.2.1, and of one that was copied without its hidden files."""
    is_listed = _name_hash(contents, contents.record) in _checksums(folder)
    return not (is_listed or contents.is_final) and _has_record(folder, contents)


def _present(folder: Path, contents: Contents) -> list[str]:
    return [name for name in contents.files if (folder / name).exists()]


def check_folder(folder: Path, contents: Contents) -> None:
    """Refuse a folder in which the command would mix with or replace what is not its own."""
    is_used = folder.is_file() or any(folder.glob("[!.]*"))
    if contents.is_exclusive and is_used and not _has_record(folder, contents):
        raise JferError(
            f"{folder} holds files that are not a {contents.owner}'s. Give an empty --out."
        )
    if not _lacks_checksums(folder, contents):
        check_replaceable(folder, contents, _present(folder, contents))


def keep_earlier(folder: Path, *, copied: Iterable[str] = (), moved: Iterable[str] = ()) -> None:
    """Put those of a folder's parts that exist in a new folder below `earlier/`."""
    places = (folder / "earlier" / str(number) for number in itertools.count(1))
    place = next(place for place in places if not place.exists())
    for names, transfer in ((copied, shutil.copy2), (moved, shutil.move)):
        for name in names:
            if (folder / name).exists():
                (place / name).parent.mkdir(parents=True, exist_ok=True)
                transfer(folder / name, place / name)


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    is_new = not folder.exists()
    try:
        with _only_writer(folder, folder / _LOCK):
            _held_checksums[folder] = _checksums(folder)
            try:
                yield
            finally:
                del _held_checksums[folder]
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                folder.rmdir()  # which succeeds only if nothing came of the command


@contextlib.contextmanager
def hold_folder(folder: Path, contents: Contents) -> Iterator[None]:
    """Check `folder`, make it, and keep other commands out of it meanwhile."""
    if folder.is_file():
        raise JferError(f"{folder} is a file, and a folder is needed. Give another --out.")
    with _locked(folder):
        check_folder(folder, contents)
        if _lacks_checksums(folder, contents):
            # Nothing tells whether the user has edited these files, so a copy of them stays.
            names = _present(folder, contents)
            keep_earlier(folder, copied=names)
            found = {name: (folder / name).read_bytes() for name in (contents.record, *names)}
            _add_checksums(folder, [_entry(contents, *file) for file in found.items()])
        yield
