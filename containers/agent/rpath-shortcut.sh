# shellcheck shell=bash
# What EasyBuild's rpath_args.py makes of a command line, without starting another process.
# It fails for whatever is unusual, or is treated differently by the releases that rpath.py names.

# Usage: ebrig_rpath_arguments COMMAND FILTER INCLUDED ARGUMENT... The result is in ebrig_arguments.
ebrig_rpath_arguments() {
  local LC_ALL=C IFS=/ filter=$2 included=$3 prefix=-Wl, links=yes pending='' word path known
  local paths=() taken=() flags=()
  case $1 in ld | ld.gold | ld.bfd | lld | ld.lld | ld64.lld) prefix= ;; esac
  shift 3
  # Some releases pass all of these through eval.
  case "$*/$included/${LIBRARY_PATH-}/$PATH" in *[![:print:]]* | *[\'*?[]* | *'  '*) return 1 ;; esac

  ebrig_arguments=()
  for word; do
    case $pending/$word in
      "$pending"/ | -Xlinker/--enable-new-dtags | -Xlinker/-rpath=*) return 1 ;;
      -L/*) word=-L$word ;;
      -x/c-header | -x/c++-header) links= ;;
    esac
    pending=
    case $word in
      -v | -V | --version | -dumpversion | -E) [ "$prefix" ] || return 1; links= ;;
      -c) links= ;;
      -x) pending=-x ;;
      -Xlinker*) pending=-Xlinker ;;
      -L) pending=-L; continue ;;
      -L*) paths+=("${word#-L}") ;;
      "$prefix"--enable-new-dtags | "$prefix"-rpath=*-rpath=*) return 1 ;;
      "$prefix"-rpath=*) paths+=("${word#*=}"); continue ;;
    esac
    ebrig_arguments+=("$word")
  done
  [[ $pending != -L && $pending != -Xlinker ]] || return 1

  # Only a filter that means the same as a POSIX expression.
  word=${filter//'(64)?'/x} word=${word//'/?'/x} word=${word//'.*'/x}
  case ",$word," in *[!A-Za-z0-9_/.,-]* | *,,*) return 1 ;; esac
  [ "$links" ] || return 0

  filter="^(${filter//,/|}\$)"
  IFS=:
  for path in "${paths[@]}" ${LIBRARY_PATH-}; do
    [[ $path == /* && -e $path && ! $path =~ $filter ]] || continue
    for known in "${taken[@]}"; do [[ ! $path -ef $known ]] || continue 2; done
    taken+=("$path")
    [ ${#taken[@]} -le 40 ] || return 1 # from here on, Python compares them faster
  done
  IFS=,
  for path in $included; do flags+=("$prefix-rpath=$path"); done
  flags+=("$prefix--disable-new-dtags")
  for path in "${taken[@]}"; do flags+=("$prefix-rpath=$path"); done
  ebrig_arguments=("${flags[@]}" "${ebrig_arguments[@]}")
}

# Usage: ebrig_leave_path FOLDER. As in EasyBuild's wrapper, PATH then ends in a colon.
ebrig_leave_path() {
  local rest=:$PATH:
  while [[ $rest == *":$1:"* ]]; do rest=${rest/":$1:"/:}; done
  export PATH=${rest#:}
}
