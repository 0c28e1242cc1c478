"""Keeps the bytecode of Ansible's modules between tasks, on the hosts that tests stand in for.

Each task brings its modules as source in a zip file, and compiling them is most of its time.
"""

import hashlib
import marshal
import os
import zipimport
from pathlib import Path

_compile = zipimport._compile_source


def _compile_once(path, source):
    kept = Path(os.environ["BYTECODE_FOLDER"], hashlib.sha256(source).hexdigest())
    if kept.exists():
        return marshal.loads(kept.read_bytes())
    code, partial = _compile(path, source), kept.with_suffix(f".{os.urandom(8).hex()}")
    partial.write_bytes(marshal.dumps(code))
    partial.replace(kept)
    return code


zipimport._compile_source = _compile_once
