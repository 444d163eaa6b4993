# shellcheck shell=bash
# A run-time image has no Python, so these checks are in bash 4.2.
# Each reads its task from files of NUL-terminated words, and leaves its results as files.
task=/ebrig/task
# shellcheck disable=SC2034
results=/ebrig/work

# Usage: read_words FILE; sets the array "words".
read_words() {
  local word
  words=()
  [ ! -f "$task/$1" ] || while IFS= read -r -d '' word; do words+=("$word"); done <"$task/$1"
}

modules_tool() {
  local interpreter prefix path prefixes=(/usr /usr/local /opt /opt/*)
  # A tool outside the system's packages tends to share a prefix with its interpreter.
  for interpreter in lua tclsh; do
    path=$(command -v "$interpreter") && path=$(readlink -f "$path") && prefixes+=("${path%/*/*}")
  done
  local candidates=("${LMOD_CMD:-}" "${MODULES_CMD:-}")
  for prefix in "${prefixes[@]}"; do candidates+=("$prefix"/{,share/,*/}lmod/lmod/libexec/lmod); done
  for prefix in "${prefixes[@]}"; do
    candidates+=("$prefix"/{lib,lib/*,libexec,*/Modules/libexec}/modulecmd.tcl "$prefix"/share/Modules/bin/modulecmd)
  done
  for path in "${candidates[@]}" "$(command -v lmod)" "$(command -v modulecmd)"; do
    if [ -f "$path" ] && [ -x "$path" ]; then echo "$path" && return; fi
  done
  # Last, what the image's own start-up files say.
  # shellcheck disable=SC2016
  bash --login -c 'echo; echo "${LMOD_CMD:-${MODULES_CMD:-}}"' 2>/dev/null </dev/null | tail -n 1
}
