"""Write a plan whole or not at all: stage beside each file, then commit by renaming."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import attrs
import trio

from nurseries import give_way, thread_checkpoint

from .access import Resolver
from .disk import Disk, File, fingerprint, spare_name
from .errors import PatchError
from .obstacles import obstacles_aside, remove_if_empty
from .plan import Edit, Plan

_NO_HARD_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EMLINK, errno.ENOSYS)


async def apply_plan(plan: Plan) -> None:
    """Write all of `plan` and return, or write none of it and raise.

    That holds for `Cancelled` too: once the commit has begun, it ends and this returns.

    Raises:
        PatchError: A write failed, or a file or link has changed since the plan was made.
    """
    await trio.to_thread.run_sync(_apply, plan)


def _apply(plan: Plan) -> None:
    with obstacles_aside(plan) as edits, Disk() as disk:
        transaction = _Transaction(disk)
        try:
            for path, edit in edits.items():
                thread_checkpoint()
                with _writing(path):
                    transaction.stage(path, edit)
            _check_routes(plan)
            thread_checkpoint()
            transaction.commit()
        except PatchError as error:
            raise PatchError(f"{error} {transaction.undo()}") from error.__cause__
        except BaseException:
            transaction.undo()
            raise
        finally:
            transaction.tidy()
        remove_if_empty(disk, plan.emptied)


def _check_routes(plan: Plan) -> None:
    resolver = Resolver()
    for route in plan.routes:
        thread_checkpoint()
        if resolver.route(route.given) != route:
            raise PatchError(f"{route.given} leads elsewhere than when the patch was checked.")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise _stale(path) from error
    except NotADirectoryError as error:
        raise PatchError(f"Cannot write {path}: a folder above it has been replaced.") from error
    except OSError as error:
        raise PatchError(f"Cannot write {path}: {error.strerror}.") from error


def _stale(path: Path) -> PatchError:
    return PatchError(f"{path} has changed since the patch was checked. Read it again.")


@attrs.define
class _Step:
    path: Path
    old_status: os.stat_result | None
    staged: str | None = None
    """The name of the new content, in the same folder."""
    backup: str | None = None
    touched: bool = False


class _Transaction:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._steps: list[_Step] = []
        self._new_folders: list[Path] = []

    def stage(self, path: Path, edit: Edit) -> None:
        step = _Step(path, self._disk.status(path))
        if self._disk.read(path, step.old_status) != edit.before:
            raise _stale(path)
        self._steps.append(step)
        if edit.after is not None:
            self._write(step, edit.after)

    def commit(self) -> None:
        # Removals come last, so that a crash in the middle of a move loses nothing.
        for step in sorted(self._steps, key=lambda step: step.staged is None):
            give_way()
            with _writing(step.path):
                self._commit(step, self._disk.folder_of(step.path))
        self._new_folders.clear()

    def undo(self) -> str:
        """Put back what was committed, and say how that went."""
        stuck = []
        for step in (step for step in self._steps if step.touched):
            try:
                folder = self._disk.folder_of(step.path)
                if step.backup:
                    _rename(folder, step.backup, step.path.name)
                else:
                    os.unlink(step.path.name, dir_fd=folder)
            except OSError:
                kept = f" (its old content is beside it, in {step.backup})" if step.backup else ""
                stuck.append(f"{step.path}{kept}")
                step.backup = None
        if stuck:
            return f"Undoing failed too, so these files have changed: {', '.join(stuck)}."
        return "No file was changed."

    def tidy(self) -> None:
        for step in self._steps:
            give_way()
            for name in filter(None, (step.staged, step.backup)):
                with suppress(OSError):
                    os.unlink(name, dir_fd=self._disk.folder_of(step.path))
        remove_if_empty(self._disk, reversed(self._new_folders))

    def _write(self, step: _Step, file: File) -> None:
        folder = self._make_folder_of(step.path)
        step.staged = spare_name()
        if file.is_link:
            os.symlink(file.data, os.fsencode(step.staged), dir_fd=folder)
            return
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(step.staged, flags, 0o600 if file.mode else 0o666, dir_fd=folder)
        with os.fdopen(descriptor, "wb") as opened:
            opened.write(file.data)
            opened.flush()  # a later write would clear the setuid bit
            if step.old_status:
                with suppress(OSError):  # only root may give a file away
                    os.fchown(descriptor, step.old_status.st_uid, step.old_status.st_gid)
            if file.mode:
                os.fchmod(descriptor, stat.S_IMODE(file.mode))

    def _make_folder_of(self, path: Path) -> int:
        with suppress(FileNotFoundError):
            return self._disk.folder_of(path)
        with suppress(FileExistsError):  # another patch may be making it too
            os.mkdir(path.parent.name, dir_fd=self._make_folder_of(path.parent))
            self._new_folders.append(path.parent)
        return self._disk.folder_of(path)

    def _commit(self, step: _Step, folder: int) -> None:
        name = step.path.name
        if step.old_status:
            step.backup = spare_name()
            step.touched = _link_or_move(folder, name, step.backup)
            status = os.stat(step.backup, dir_fd=folder, follow_symlinks=False)
            if fingerprint(status) != fingerprint(step.old_status):
                raise _stale(step.path)
        if step.staged is None:
            if not step.touched:
                os.unlink(name, dir_fd=folder)
        elif step.old_status:
            _rename(folder, step.staged, name)
            step.staged = None
        else:
            _link_or_move(folder, step.staged, name)
        step.touched = True


def _link_or_move(folder: int, name: str, new_name: str) -> bool:
    """Give a file a name that is free. Return whether it had to lose its old one."""
    try:
        os.link(name, new_name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:  # a name that is taken is reported before these
            raise
        _rename(folder, name, new_name)
        return True
    return False


def _rename(folder: int, name: str, new_name: str) -> None:
    os.rename(name, new_name, src_dir_fd=folder, dst_dir_fd=folder)
