# shellcheck shell=bash
# Shared by the scripts beside it, which source it.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
# Rust, where apt cannot install one beside the distribution's own.
unpacked_rust=$root/target/rust
owner=$(stat -c %u "$root")
owner_home=$(getent passwd "$owner" | cut -d: -f6 || true)
export PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

say() { printf '==> %s\n' "$*"; }

fail() {
    printf '%s: %s\n' "$0" "$*" >&2
    exit 3
}

require_root() { [ "$(id -u)" = 0 ] || fail "this takes root. Run: sudo $0"; }

# Builds run as the checkout's owner, who can then edit and delete all that they make.
as_owner() {
    if [ "$owner" = 0 ] || [ "$(id -u)" != 0 ]; then
        "$@"
    else
        local home=$owner_home
        [ -d "$home" ] || home=$root/target/home
        setpriv --reuid "$owner" --regid "$(stat -c %g "$root")" --clear-groups env HOME="$home" "$@"
    fi
}

# Puts a Rust that is new enough first on PATH. sudo hides rustup's, and Ubuntu's has its own folder.
find_rust() {
    local folder version wanted
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$root/Cargo.toml")
    for folder in "$(dirname "$(command -v cargo || echo /usr/bin/cargo)")" "$owner_home/.cargo/bin" \
        /usr/bin /usr/lib/rust-*/bin "$unpacked_rust/bin"; do
        version=$(as_owner "$folder/rustc" --version 2>/dev/null | cut -d' ' -f2) || continue
        printf '%s\n' "$wanted" "$version" | sort -CV || continue
        if [ "${1-}" = with-linters ]; then
            as_owner "$folder/cargo-clippy" --version &>/dev/null || continue
            as_owner "$folder/rustfmt" --version &>/dev/null || continue
        fi
        [ -x "$folder/cargo" ] || continue
        export PATH=$folder:$PATH
        return 0
    done
    return 1
}

# Says whether a step's inputs differ from those of its last success, which `record` notes.
is_outdated() { [ "$(cat "$venv/$1" 2>/dev/null)" != "$2" ]; }
record() { as_owner tee "$venv/$1" <<<"$2" >/dev/null; }

# Installs the checkout into .venv with the named extra, and builds the Rust programs. Needs no root.
install_checkout() {
    local pip=("$venv/bin/python" -m pip --quiet --disable-pip-version-check) inputs
    inputs=$(cat pyproject.toml setup.py constraints.txt scripts/mcastlab-frr Cargo.* <(find crates -type f | LC_ALL=C sort | xargs cat) | sha256sum)
    if is_outdated "ready-$1" "$inputs" || is_outdated ready "$inputs"; then
        say "Installing Python packages into .venv, and building the Rust programs"
        as_owner "${pip[@]}" install -c constraints.txt setuptools setuptools-rust
        as_owner "${pip[@]}" install -c constraints.txt --no-build-isolation --editable ".[$1]"
        record ready "$inputs"
        record "ready-$1" "$inputs"
    fi
    # Or root would make the folders for bytecode.
    as_owner "$venv/bin/python" -m compileall -q src topologies
}
