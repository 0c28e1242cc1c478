"""Runs commands as an ordinary user, who has no account, no group and no capability.

That user sees the machine through a mount namespace of its own, so nothing on the host changes.
As a script, this file sets that view up, and then becomes the command.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path

import mcastlab
from mcastlab.system import syscalls

UID = 54321
_TUN = os.makedev(10, 200)


def as_user(*argv, home=None, uid=UID, tun_mode=0o666):
    """The command that runs `argv` as that user, in the same process.

    `home` is given to the user. It is the working directory by default.
    """
    home = Path(home or Path.cwd()).resolve()
    home.mkdir(exist_ok=True)
    os.chown(home, uid, uid)
    return [sys.executable, __file__, str(home), str(uid), str(tun_mode), *map(str, argv)]


def run_as_user(*argv, home=None, uid=UID, tun_mode=0o666, **options):
    command = as_user(*argv, home=home, uid=uid, tun_mode=tun_mode)
    done = subprocess.run(command, capture_output=True, text=True, timeout=280, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _open_the_way_to(path):
    """Covers each closed folder above `path` with an open one that has the same entries."""
    for folder in reversed(path.parents):
        if folder.stat().st_mode & stat.S_IXOTH:
            continue
        os.chdir(folder)
        syscalls.mount("tmpfs", str(folder), "tmpfs", options="mode=755")
        for entry in Path().iterdir():
            if entry.is_dir() and not entry.is_symlink():
                (folder / entry).mkdir()
                flags = syscalls.MS_BIND | syscalls.MS_REC
                syscalls.mount(str(entry), str(folder / entry), flags=flags)


def _is_open(folder):
    folders = filter(Path.exists, (Path(folder), *Path(folder).parents))
    return all(each.stat().st_mode & stat.S_IXOTH for each in folders)


def _become(home, uid, tun_mode, argv):
    folder = Path.cwd()
    syscalls.unshare("mnt")
    syscalls.mount("none", "/", flags=syscalls.MS_REC | syscalls.MS_SLAVE)
    for needed in (home, folder, __file__, mcastlab.__file__, sys.prefix, sys.executable):
        _open_the_way_to(Path(needed).resolve())
    syscalls.mount("tmpfs", "/dev/net", "tmpfs", options="mode=755")
    os.mknod("/dev/net/tun", stat.S_IFCHR, _TUN)
    Path("/dev/net/tun").chmod(tun_mode)
    os.chdir(folder)
    roots = ("SUDO_", "XDG_", "USER", "LOGNAME", "PYTEST_")
    env = {name: value for name, value in os.environ.items() if not name.startswith(roots)}
    # A closed folder on PATH would turn "not found" into "permission denied".
    env["PATH"] = os.pathsep.join(filter(_is_open, os.get_exec_path()))
    identity = [f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--inh-caps=-all"]
    os.execvpe("setpriv", ["setpriv", *identity, *argv], env | {"HOME": home})


if __name__ == "__main__":
    _become(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
