"""Replacing a file so that a kill, a power cut or a full disk leaves either the old one or the new one."""

import errno
import fcntl
import os
import shutil
import stat
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to. If the block ends without an error, that file takes the place of `path`."""
    target = _place_of(path)
    try:
        _require_replaceable(target)
        with _workshop(target) as folder:
            draft = folder / "draft"
            draft.touch()
            permissions = stat.S_IMODE((target if _is_overwritten(target) else draft).stat().st_mode)
            yield draft
            _flush(draft)
            with suppress(OSError):  # Some file systems have no permissions.
                draft.chmod(permissions)
            os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    with suppress(OSError):  # Some cannot flush a folder.
        _flush(target.parent)


def _place_of(path: Path) -> Path:
    """Return the entry that a save replaces: a symbolic link itself, unless it is a second name for a file beside it.

    Others may read a file in another folder, or one that a store has named by its hash, which has no extension.
    Nobody shares a file that does not exist yet.
    """
    link, target = Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))
    is_new = target.suffix and not os.path.lexists(target) and target.parent.is_dir()
    return target if is_new or (target.parent == link.parent and target.suffix) else link


def _is_overwritten(target: Path) -> bool:
    return not target.is_symlink() and target.exists()


def _require_replaceable(target: Path) -> None:
    if target.is_dir():
        raise OSError(errno.EISDIR, "Is a folder, and a file name is needed")
    if not target.parent.is_dir():
        raise OSError(errno.ENOENT, "No such folder to save in")
    if target.exists() and not target.is_file():
        raise OSError(errno.EINVAL, "Is a device or a pipe, which cannot be replaced")
    if _is_overwritten(target) and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))


@contextmanager
def _workshop(target: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `target`. It is locked while in use, so an unlocked one was left by a kill."""
    prefix = f".saving-{zlib.crc32(os.fsencode(target.name)):08x}-"
    for leftover in target.parent.glob(f"{prefix}*"):
        with suppress(OSError), _opened(leftover) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(leftover.iterdir()):  # An empty one may be about to be locked.
                shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder, _opened(Path(folder)) as descriptor:
        with suppress(OSError):  # Where there are no locks, nobody sweeps either.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(folder)


def _flush(path: Path) -> None:
    with _opened(path) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
