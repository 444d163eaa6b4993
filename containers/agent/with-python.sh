# shellcheck shell=sh
# Usage: sh with-python.sh VERSION ARGUMENT...
# Runs the image's Python of that version, or with "" its best one, wherever it lies.
wanted=$1
shift
for python in "python${wanted:-3}" python3 /usr/libexec/platform-python /opt/rh/*/root/usr/bin/python3 \
  /usr/bin/python3.*[0-9] /usr/local/bin/python3.*[0-9] /opt/*/bin/python3 python python2.7 python2 /opt/*/bin/python2.7; do
  version=$("$python" -c 'import platform; print(platform.python_version())' 2>/dev/null </dev/null) || continue
  case "$version." in "${wanted:+$wanted.}"*) exec "$python" "$@" ;; esac
done
echo "ebrig: the image has no Python${wanted:+ $wanted}" >&2
exit 127
