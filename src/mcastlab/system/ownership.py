"""Under sudo, gives what the lab has written to the user who called it."""

import atexit
import os
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

# Where the lab's libraries and programs keep files, if sudo has left HOME as it was.
_CACHES = {
    "XDG_CACHE_HOME": (".cache", ("matplotlib", "fontconfig")),
    "XDG_CONFIG_HOME": (".config", ("matplotlib",)),
}
_OTHER_CACHES = (".ansible", ".docker")
# File times come from a clock that lags by up to a tick.
_TICK_S = 0.02


def _sudo_caller() -> tuple[int, int] | None:
    # A malformed variable is not worth a run.
    with suppress(KeyError, ValueError):
        if os.geteuid() == 0:
            return int(os.environ["SUDO_UID"]), int(os.environ["SUDO_GID"])
    return None


def _start_of_process() -> float:
    ticks = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19])
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.time() - age_s - _TICK_S


def hand_over(descriptor: int) -> None:
    """Gives a file that the lab has just made to the user who called sudo."""
    # A file system without owners is not worth a run.
    with suppress(OSError, OverflowError):
        if caller := _sudo_caller():
            os.chown(descriptor, *caller)


def hand_over_below(folder: Path, names: Iterable[Path], since: float = 0) -> None:
    """Gives root's files and folders at these relative paths to the user who called sudo.

    The user can put anything there at any time. So no symbolic link below `folder` is followed,
    and a file with a second name, or one unchanged `since` then, is not taken for the lab's.
    """
    if not (caller := _sudo_caller()):
        return
    for name in names:
        with suppress(OSError, OverflowError), ExitStack() as opened:
            place = os.open(folder, os.O_PATH)
            opened.callback(os.close, place)
            for part in name.parts:
                place = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=place)
                opened.callback(os.close, place)
            found = os.fstat(place)
            is_lone_file = stat.S_ISREG(found.st_mode) and found.st_nlink == 1
            is_ours = found.st_uid == 0 and found.st_ctime >= since
            if is_ours and (is_lone_file or stat.S_ISDIR(found.st_mode)):
                os.chown(f"/proc/self/fd/{place}", *caller)


def _cache_folders() -> Iterator[Path]:
    home = Path(os.environ.get("HOME", "/"))
    for variable, (usual, names) in _CACHES.items():
        yield from (Path(os.environ.get(variable) or home / usual, name) for name in names)
    yield from (home / name for name in _OTHER_CACHES)
    if chosen := os.environ.get("MPLCONFIGDIR"):
        yield Path(chosen).absolute()


def _bytecode_folders() -> set[Path]:
    # A lazy module would load itself if it were asked for an attribute.
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    files = filter(None, (vars(module).get("__cached__") for module in modules))
    # Beside a topology file, a module that steps aside for this package leaves some too.
    beside_script = Path(*sys.argv[:1]).resolve().parent / "__pycache__"
    return {beside_script, *(Path(folder) for folder in set(map(os.path.dirname, files)))}


def _hand_over_new(folder: Path, within: Path, uid: int, since: float) -> None:
    """Hands over `folder` and the way to it, if `within`, which lies above, is the user's."""
    with suppress(OSError):
        if within.stat().st_uid == uid:
            found = [path.relative_to(within) for path in (folder, *folder.rglob("*"))]
            hand_over_below(within, [*found[0].parents[:-1], *found], since)


def hand_over_caches_at_exit() -> None:
    """Has new bytecode and font caches given to the user, who could not remove root's."""
    if not (caller := _sudo_caller()):
        return
    since = _start_of_process()
    caches = {
        folder: next(above for above in folder.parents if os.path.exists(above))  # noqa: PTH110
        for folder in _cache_folders()
    }

    def finish() -> None:
        bytecode = {folder: folder.parent for folder in _bytecode_folders()}
        for folder, within in (caches | bytecode).items():
            _hand_over_new(folder, within, caller[0], since)

    atexit.register(finish)
