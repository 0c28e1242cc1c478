"""Prints the licences of what is linked into the Rust programs.

usage: python packaging/notices.py RUST_TARGET
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

_LICENCE_FILES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE")
_PREFACE = """\
mcastlab's programs are linked statically with:

- The GNU C Library, copyright Free Software Foundation and others, under the GNU Lesser General Public
  License 2.1 or later (/usr/share/common-licenses/LGPL-2.1 on Debian). Its source is at
  https://www.gnu.org/software/libc/. To link them with another version of it, build mcastlab from source.
- Rust's standard library, copyright The Rust Project Contributors, under MIT OR Apache-2.0.
- Some or all of these crates, whose licence files follow:
"""


def _cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked", "--quiet"], text=True)


def main(target: str) -> None:
    tree = _cargo(
        "tree", "--workspace", f"--target={target}", "--edges=normal,no-proc-macro", "--prefix=none"
    )
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    metadata = json.loads(_cargo("metadata", "--format-version=1", f"--filter-platform={target}"))
    crates_by_text = defaultdict(list)
    print(_PREFACE)
    for crate in metadata["packages"]:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            print(f"  {name}: {crate['license']}")
            for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
                if path.is_file() and path.name.upper().startswith(_LICENCE_FILES):
                    crates_by_text[path.read_text().strip()].append(name)
    for text, names in crates_by_text.items():
        print("", "=" * 80, *names, "=" * 80, text, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1])
