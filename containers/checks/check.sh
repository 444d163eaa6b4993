# shellcheck shell=bash
# Load one module, run commands under it, and hand out the libraries that the loader would take.
# shellcheck source=containers/checks/common.sh
. "${0%/*}/common.sh"
env=$(command -v env)

load_modules() {
  local code name tool
  read_words modules-tool && tool=${words[0]}
  read_words module-paths
  for name in "${words[@]}"; do export MODULEPATH=$name${MODULEPATH:+:$MODULEPATH}; done
  read_words loads
  for name in "${words[@]}"; do
    echo "== module load $name"
    code=$("$tool" bash load "$name") && eval "$code" && [ -n "${LOADEDMODULES:-}" ] || return
  done
}

# In place of a module that this image's tool cannot read.
set_variables() {
  local word name
  read_words variables
  for word in "${words[@]}"; do export "${word?}"; done
  read_words search-paths
  for word in "${words[@]}"; do
    name=${word%%=*}
    export "$word${!name:+:${!name}}"
  done
}

run_commands() {
  local number folder beside
  read_words beside && beside=${words[0]:-}
  read_words commands
  for number in "${!words[@]}"; do
    echo "== ${words[$number]}"
    folder=$HOME/$number
    mkdir "$folder"
    # EasyBuild 4 runs them in the installation, which is read-only here.
    [ -z "$beside" ] || ln -s "$beside"/* "$folder"
    echo "$number" >"$results/current"
    (cd "$folder" && exec "$BASH" -c "${words[$number]}") >"$results/$number.output" 2>&1 </dev/null
    echo $? >"$results/$number.code"
    tail -c 1000000 "$results/$number.output"
  done
}

# For each, the task lists the paths that come before and after those of LD_LIBRARY_PATH.
find_libraries() {
  local number path paths folder folders name
  IFS=: read -r -a folders <"$results/library-path"
  read_words libraries
  local names=("${words[@]}")
  for number in "${!names[@]}"; do
    name=${names[$number]}
    read_words "$number.before" && paths=("${words[@]}")
    [[ $name == */* ]] || for folder in "${folders[@]}"; do paths+=("$folder/$name"); done
    read_words "$number.after" && paths+=("${words[@]}")
    for path in "${paths[@]}"; do
      [ -f "$path" ] || continue
      printf %s "$path" >"$results/$number.found"
      [ ! -f "$task/$number.wanted" ] || cat "$path" >"$results/$number.library"
      break
    done
  done
}

"$env" -0 >"$results/environment-before"
echo >"$results/library-path"
(
  if [ -f "$task/loads" ]; then
    load_modules >"$results/load.output" 2>&1 </dev/null && echo yes >"$results/loaded"
    cat "$results/load.output"
    [ -f "$results/loaded" ] || exit
  else
    set_variables
  fi
  echo "${LD_LIBRARY_PATH:-}" >"$results/library-path"
  "$env" -0 >"$results/environment-after"
  run_commands
)
find_libraries
echo yes >"$results/ended"
