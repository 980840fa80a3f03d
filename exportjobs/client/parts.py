"""A job's parts as one folder, which gets its name only when every part in it is verified."""

import errno
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from exportjobs import manifest
from exportjobs.client.errors import CorruptFile
from exportjobs.client.files import held_beside, is_someone_elses, plain_name
from exportjobs.disk import sync_to_disk
from exportjobs.errors import ConfigError, Unavailable
from exportjobs.job import Job, JobFile

MARKER = "_SUCCESS"  # Readers of partitioned data skip an empty file of this name, or wait for it.
_OWN_FILES = {MARKER, manifest.NAME_AMONG_PARTS}
_NUMBERED = re.compile(r".+-[0-9]{5}(\.\w+){1,2}")


def is_saved_set(path: Path) -> bool:
    """Whether this is a folder of parts and nothing else, so that replacing it loses nothing but an earlier export."""
    if not (path / MARKER).is_file():
        return False
    ours = _OWN_FILES | _listed_in(path)
    return all(entry.is_file() and (entry.name in ours or _NUMBERED.fullmatch(entry.name)) for entry in path.iterdir())


def _listed_in(folder: Path) -> set[str]:
    """Return the names of the files that the folder's manifest lists, if it has one."""
    try:
        saved = msgspec.json.decode((folder / manifest.NAME_AMONG_PARTS).read_bytes(), type=manifest.Manifest)
    except (OSError, msgspec.DecodeError):
        return set()
    return {file.name for file in saved.files}


def holder(target: Path) -> Path:
    """The folder that will hold what is saved to `target`."""
    return target if target.is_dir() and not is_saved_set(target) else target.parent


def path_of_file(target: Path, name: str) -> Path:
    """Return where a job's one file goes. A folder of parts is refused, since readers would take it for a part."""
    if is_saved_set(target):
        raise ConfigError(f"cannot save one file in {target}: it is a folder of parts")
    return target / plain_name(name) if target.is_dir() else target


def path_of_keys(saved: Path, keys: JobFile) -> Path:
    """Where a job's keys go: beside its file or its folder of parts, as `orders.keys.csv` is beside `orders.csv`."""
    extension = plain_name(keys.name).rpartition(".keys.")[2]
    return saved.with_name(f"{saved.name.removesuffix(f'.{extension}')}.keys.{extension}")


def name_of_set(parts: Sequence[JobFile]) -> str:
    return plain_name(manifest.stem_of_parts(parts))


def folder_for(target: Path, parts: Sequence[JobFile]) -> Path:
    """Like a file, the set goes inside `target` if that is some other folder, and replaces an earlier set."""
    if holder(target) == target:
        target = (target / name_of_set(parts)).resolve()
    check_replaceable(target)
    return target


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and (is_saved_set(folder) or not any(folder.iterdir()))):
        raise ConfigError(f"cannot save parts to {folder}: it exists, and is not a folder of parts alone")


def save_parts(target: Path, job: Job, download: Callable[[int, Path], None]) -> Path:
    """Return the folder. `download` saves the part with an index, unless an earlier run has saved it already."""
    parts = job.files
    folder = folder_for(target, parts)
    names = [plain_name(part.name) for part in parts]
    if len({*names} - _OWN_FILES) < len(parts):
        raise CorruptFile("two of the job's parts have the same name; nothing saved")
    staging, retired = (folder.with_name(f".{folder.name}.{suffix}") for suffix in ("parts", "old"))
    with held_beside(folder, "lock", 0o600):
        _make_staging(staging, like=folder)
        try:
            for index, (name, part) in enumerate(zip(names, parts, strict=True)):
                if not _matches(staging / name, part):
                    download(index, staging / name)
            for name in set(os.listdir(staging)).difference(names):  # These are of an earlier run's job.
                (staging / name).unlink()
            _write_manifest(staging, job, names, folder)
            (staging / MARKER).touch()
            sync_to_disk(staging)
            shutil.rmtree(retired, ignore_errors=True)
            if folder.exists():
                folder.rename(retired)
            staging.rename(folder)
        except (OSError, Unavailable):  # The next run can go on from here.
            raise
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        sync_to_disk(folder.parent)
        shutil.rmtree(retired, ignore_errors=True)
    return folder


def _write_manifest(staging: Path, job: Job, names: Sequence[str], folder: Path) -> None:
    """Write the job's manifest, with the names that its files were saved under."""
    made, path = manifest.of(job), staging / manifest.NAME_AMONG_PARTS
    files = tuple(msgspec.structs.replace(file, name=name) for file, name in zip(made.files, names, strict=True))
    if made.keys and job.keys:
        beside = msgspec.structs.replace(made.keys, name=f"../{path_of_keys(folder, job.keys).name}")
        made = msgspec.structs.replace(made, keys=beside)
    path.write_bytes(manifest.encode(msgspec.structs.replace(made, files=files)))
    sync_to_disk(path)


def _make_staging(staging: Path, like: Path) -> None:
    """A folder that is replaced keeps its permissions, so a private one stays private throughout."""
    mode = stat.S_IMODE(like.stat().st_mode) | 0o700 if like.exists() else None
    staging.mkdir(0o777 if mode is None else mode, exist_ok=True)
    if staging.is_symlink() or is_someone_elses(staging.stat(), staging.parent):
        raise PermissionError(errno.EPERM, "it is a link, or belongs to another user", str(staging))
    if mode is not None:
        staging.chmod(mode)


def _matches(path: Path, part: JobFile) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == part.sha256
