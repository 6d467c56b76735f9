# shellcheck shell=bash
# What the lab's scripts share: paths, messages, the cache and apt.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
KUBERNETES=${LAB_KUBERNETES:-1.34}
LAB_CACHE=${LAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/lastcall-lab}
TOOLS=$LAB_CACHE/kubernetes-$KUBERNETES
CARGO_DEB=$LAB_CACHE/cargo-deb-3
CHECKERS=$LAB_CACHE/checkers
PROMTOOL=$LAB_CACHE/promtool
NEWER_ETCD=$LAB_CACHE/etcd-3.5
LAB_RELEASE_0_1=$LAB_CACHE/release-0.1
RUST_WITH_SOURCE=$LAB_CACHE/rust-1.95
PATH=$TOOLS/bin:$CARGO_DEB/bin:$CHECKERS/bin:$PROMTOOL/bin:$PATH:/usr/sbin:/sbin
PATH=${LAB_ETCD:+$LAB_ETCD:}$PATH
export ROOT LAB_CACHE LAB_RELEASE_0_1 NEWER_ETCD RUST_WITH_SOURCE

# The guest's directory is named after its recipe, so a changed recipe builds a new one.
guest_dir() {
  local recipe
  recipe=$(cd "$ROOT/scripts/lab" && find build-guest guest -type f | LC_ALL=C sort | xargs sha256sum | sha256sum)
  echo "$LAB_CACHE/guest-$KUBERNETES-${recipe:0:12}"
}

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 2
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

has_rust_target() { [[ -d $(rustc --print target-libdir --target "$1") ]]; }

has_user_namespaces() {
  unshare --map-root-user --net --pid --mount-proc --fork ip link set lo up 2>/dev/null
}

# Whether this user can be root over a whole range of ids in a user namespace, as installing packages needs.
has_subordinate_ids() {
  unshare --map-root-user --map-auto --pid --mount-proc --fork true 2>/dev/null
}

# require_free_disk DIR MIB
require_free_disk() {
  local free
  free=$(df --output=avail --block-size=1M "$1" | tail -n 1)
  ((free >= $2)) || die "$1 has $((free)) MiB free, and $2 MiB are needed; free some space, or set TMPDIR and LAB_CACHE"
}

# require_free_memory MIB
require_free_memory() {
  local free
  free=$(awk '$1 == "MemAvailable:" { print int($2 / 1024) }' /proc/meminfo)
  ((free >= $1)) || die "this machine has $free MiB of memory available, and $1 MiB are needed; close other programs"
}

# cached DIR COMMAND...: runs COMMAND to fill DIR, unless it has already succeeded.
# Checkouts share the cache, hence the lock.
cached() {
  local dir=$1
  shift
  mkdir -p "$LAB_CACHE"
  (
    flock 9
    [[ -e $dir/.complete ]] && exit
    rm -rf "$dir"
    "$@"
    touch "$dir/.complete"
  ) 9>"$dir.lock"
}

# step TITLE COMMAND...: shows a sign of life every 10 s, and the command's output only if it fails.
step() {
  local title=$1 log start=$SECONDS status=0 ticker shell=$BASHPID
  shift
  say "$title"
  log=$(mktemp)
  (
    for ((tick = 1; ; tick++)); do
      sleep 1
      kill -0 "$shell" 2>/dev/null || exit 0
      ((tick % 10)) || printf '    %3d s  %.100s\n' $((SECONDS - start)) "$(tail -n 1 "$log")" >&2
    done
  ) 9>&- >/dev/null &
  ticker=$!
  "$@" >"$log" 2>&1 || status=$?
  kill "$ticker"
  ((status == 0)) || tail -n 50 "$log" >&2
  rm -f "$log"
  return "$status"
}
