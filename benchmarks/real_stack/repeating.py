"""What it costs to get the same again: from a remote cache, with --resume, and with --ccache."""

import json
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import requests

import loopback_registry
from contenders import Contenders
from ebrig.cache.builds import BuildCache
from ebrig.core.host import machine
from ebrig.core.report import Report
from measuring import Cost, Figure, ratio, run
from real_stack.easyconfigs import HOOKS, WHOLE

_MOST_MEGABYTES = 300
_MANIFEST = {"Accept": "application/vnd.oci.image.manifest.v1+json"}
_PATCH = """\
--- a/Source/cmVersion.cxx
+++ b/Source/cmVersion.cxx
@@ -19,3 +19,3 @@
 {
-  return 0;
+  return 1;
 }
"""


def measure(
    cases: Sequence[str], files: Mapping[str, Path], sources: Path, cache: Path, options: Sequence[str]
) -> int:
    """Returns the exit code."""
    common, missed = [f"--sources={sources}", "--json", "--", f"--hooks={HOOKS}"], False
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        both = Contenders(Path(scratch), options, sources)
        for case in cases:
            for figure in CASES[case](both, files, common, cache):
                print(figure, flush=True)
                missed |= figure.value > figure.aim
    return int(missed)


def _remote_cache(
    both: Contenders, files: Mapping[str, Path], common: list[str], cache: Path
) -> Iterator[Figure]:
    application, key = [str(files[WHOLE.name]), *common, "--stop=fetch"], both.folder() / "key"
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    with loopback_registry.running(both.folder()) as address:
        remote = [f"--remote-cache=oci://{address}/cache", f"--sign-key={key}"]
        print("Building and pushing the dependencies. This is not timed.", file=sys.stderr)
        text, pushing = both.ebrig("build", *remote, "--push", *application)
        first = Report.model_validate_json(text)
        assert first.image
        keys = [build.cache_key for build in first.builds if build.cache_key]
        images = {first.image.reference, *filter(None, (build.derived_image for build in first.builds))}
        run(["docker", "rmi", *images])

        started = time.time()
        empty = both.folder()
        text, pulling = both.ebrig("build", *remote, f"--cache-dir={empty}", *application)
        by_hand = _with_curl_and_tar(address, keys, both.folder())
    second = Report.model_validate_json(text)
    assert second.run and second.builds[-1].started
    assert all(str(build.origin).startswith("oci://") for build in second.builds[:-1])
    total = second.builds[-1].started.timestamp() - started
    # The plan is written just before the first pull, and each entry gets its name when it is complete.
    pulled = max(BuildCache(empty).entry(each).folder.stat().st_ctime for each in keys)
    pulls = pulled - Path(second.run.directory, "plan.json").stat().st_mtime
    building = _least_seconds_to_build(keys, cache)
    yield Figure(
        "an empty cache, against building", total / building, 0.03, f"{total:.0f} s against {building:.0f} s"
    )
    yield Figure(
        "pulling, against curl and tar", pulls / by_hand, 1.5, f"{pulls:.1f} s against {by_hand:.1f} s"
    )
    yield Figure("memory while pushing, MB", pushing.megabytes, _MOST_MEGABYTES)
    yield Figure("memory while pulling, MB", pulling.megabytes, _MOST_MEGABYTES)


def _least_seconds_to_build(keys: Sequence[str], cache: Path) -> float:
    """With every core busy all the time, so that other work on the host does not flatter a ratio."""
    records = [BuildCache(cache).entry(each).record for each in keys]
    return sum(record.build.cpu_seconds or 0 for record in records if record) / machine.cores()


def _with_curl_and_tar(address: str, keys: Sequence[str], folder: Path) -> float:
    seconds, repository = 0.0, f"http://{address}/v2/cache"
    for key in keys:
        manifest = requests.get(f"{repository}/manifests/{key}", headers=_MANIFEST, timeout=30).json()
        layers = [f"{repository}/blobs/{layer['digest']}" for layer in manifest["layers"]]
        (folder / key).mkdir()
        script = 'set -o pipefail; curl --silent --fail "${@:2}" | tar --zstd -xC "$1"'
        seconds += run(["bash", "-c", script, "-", folder / key, *layers])[1].seconds
    return seconds


def _edit_loop(
    both: Contenders, files: Mapping[str, Path], common: list[str], cache: Path
) -> Iterator[Figure]:
    folder, original = both.folder(), files["CMake"].read_text()
    (folder / "one-file.patch").write_text(_PATCH)
    print("Building CMake, unless it is cached, and once more with --ccache.", file=sys.stderr)
    plain = [str(files["CMake"]), "--reuse", *common]
    both.ebrig("build", *plain)
    text = both.ebrig("build", *plain)[0]  # this run names the entry
    full = Cost(_least_seconds_to_build([json.loads(text)["builds"][-1]["cache_key"]], cache), 0)

    def edited(lines: str) -> list[str | Path]:
        (folder / files["CMake"].name).write_text(original + lines)
        return [folder / files["CMake"].name, f"--robot-path={files['CMake'].parent}", "--ccache"]

    text = both.ebrig("build", *edited("sanity_check_commands = ['cmak --version']\n"), *common, code=1)[0]
    failed = json.loads(text)["run"]["directory"]
    text, resumed = both.ebrig(
        "build", *edited("sanity_check_commands = ['cmake --version']\n"), f"--resume={failed}", *common
    )
    assert json.loads(text)["builds"][-1]["resumed_from"] == "sanitycheck"
    yield ratio("a mended sanity check, --resume", {"ours": resumed, "peer": full}, 0.05)

    text, patched = both.ebrig(
        "build", *edited("patches += ['one-file.patch']\nchecksums += [None]\n"), *common
    )
    print(f"ccache: {json.loads(text)['builds'][-1]['ccache']}")
    yield ratio("one patched file, --ccache", {"ours": patched, "peer": full}, 0.3)


CASES = {"remote-cache": _remote_cache, "edit-loop": _edit_loop}
