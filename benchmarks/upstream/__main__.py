"""Build upstream's own easyconfigs with eb by hand and twice with ebrig, and compare the results.

Options that are not listed here choose the image, as for ebrig image build. The default is --bootstrap
--network host.
"""

import argparse
import os
import pwd
import sys
import tempfile
from datetime import datetime
from pathlib import Path

from ebrig.core.files.hashing import text_digest
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.easybuild import releases
from upstream import comparison, inputs, phases, second_user, selection
from upstream.inputs import Row


def main() -> int:
    given, image_options = parse_arguments(sys.argv[1:])
    options = Options(cache_dir=given.cache_dir)
    cache = cache_directory(options)
    if "reproduce" in given.again:
        second_user.check_can_enter(given.user, cache)
    rows = select(given, options, cache / "upstream")
    if given.list:
        for row in rows:
            for each in row.easyconfigs:
                print(f"{row.name:9} {each.file_name:48} from {each.origin.name}")
        return 0
    print(f"The logs and run directories are kept in {rows[0].folder.parent}", file=sys.stderr)
    build(given, rows, cache, image_options)
    compared = []
    for row in rows:
        eb, ebrig, again = (phases.kept(row, name) for name in phases.NAMES)
        if not eb or not ebrig:
            sys.exit(f"There is nothing to compare yet. Run this with --again {'ebrig' if eb else 'eb'}.")
        compared.append(comparison.Comparison(row.name, row.names, eb, ebrig, again))
    print(f"\nThe logs and run directories are in {rows[0].folder.parent}\n")
    return 0 if comparison.show(compared) else 1


def parse_arguments(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("scripts/upstream", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--list", action="store_true", help="Fetch the sources, and print the selection.")
    add("--only", nargs="+", default=[], metavar="NAME", help="Take only these, such as lz4 or NSPR-4.36.")
    add("--sample", type=int, metavar="N", help="Take only N, at random. The toys are always all built.")
    add("--seed", type=int, default=0, help="The seed of --sample.")
    add("--user", metavar="NAME", help="The ordinary user who reproduces ebrig's run.")
    add("--second-engine", choices=("podman", "apptainer"), default="podman", help="That user's engine.")
    add("--again", nargs="+", choices=phases.NAMES, default=phases.NAMES, help="Run only these phases.")
    add("--report", action="store_const", const=(), dest="again", help="Only print the kept results.")
    add("--limit", type=int, metavar="MINUTES", help="For a phase. The default is 30, and 2 per easyconfig.")
    add("--cache-dir", type=Path, help="As for ebrig. The sources and the results are kept there too.")
    given, others = parser.parse_known_args(words)
    if given.list:
        given.again = ()
    if "--" in others:
        parser.error("It takes no arguments for eb.")
    if min(given.sample or 0, given.limit or 0) < 0:
        parser.error("--sample and --limit cannot be negative.")
    if "reproduce" in given.again:
        if given.user not in [user.pw_name for user in pwd.getpwall() if user.pw_uid]:
            parser.error(
                "Give --user an ordinary user of this host, or leave that phase out: --again eb ebrig"
            )
        if os.getuid():
            parser.error("Only root can build as another user.")
    has_base = any(word.partition("=")[0][2:].replace("-", "_") in BASE_CHOICES for word in others)
    defaults = ["--network=host", *(f"--packages={name}" for name in selection.PACKAGES)]
    return given, [*defaults, *([] if has_base else ["--bootstrap"]), *others]


def select(given: argparse.Namespace, options: Options, folder: Path) -> list[Row]:
    release = releases.obtain(options, Progress(), Watch(sys.stderr.buffer.write, lambda: None))
    assert release.easyconfigs
    print("Reading Debian's indexes of sources.", file=sys.stderr)
    (sources := folder / "sources").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        originals = inputs.Originals(Path(scratch))
        every = selection.shipped(release.easyconfigs, originals.addresses)
        distinct = selection.distinct(every)
        chosen = selection.narrowed(distinct, given.only, given.sample, given.seed)
        print(
            f"{len(every)} easyconfigs of EasyBuild {release.version} qualify. On GCC/system they give "
            f"{len(distinct)} modules, each taken from its newest toolchain. "
            f"This takes {len(chosen)} of those, and {selection.COMPILER}.",
            file=sys.stderr,
        )
        for each in chosen:
            originals.fetch(each, sources)
    present = [each for each in chosen if (sources / each.source).exists()]
    if absent := [each.file_name for each in chosen if each not in present]:
        print(
            f"The mirror did not give the sources of {len(absent)}, which are left out: {', '.join(absent)}"
        )
    compiler = selection.unchanged(release.easyconfigs / release.shipped_easyconfigs()[selection.COMPILER])
    results = folder / "results" / f"{len(chosen)}-{text_digest(*(each.text for each in chosen))[:8]}"
    tests = release.framework / "test/framework"
    toys = [compiler, *selection.toys(tests / "easyconfigs/test_ecs")]
    return [
        Row("upstream", results / "upstream", [compiler, *present], sources),
        inputs.toy_row(results, toys, tests / "sandbox"),
    ]


def build(given: argparse.Namespace, rows: list[Row], cache: Path, image_options: list[str]) -> None:
    invocation = f"{datetime.now():%Y-%m-%d %H:%M:%S}"
    # The toys come first, as they show within a minute whether a phase works on this host.
    each_row = [
        phases.Phases(row, cache, image_options, 60 * (given.limit or 30 + 2 * len(row.names)), invocation)
        for row in reversed(rows)
    ]
    theirs = second_user.install_ebrig(cache / "upstream/venv") if "reproduce" in given.again else None
    for each in each_row if given.again else ():
        each.row.write()
        if "eb" in given.again:
            each.by_hand()
        if "ebrig" in given.again:
            each.with_ebrig()
        if theirs:
            each.reproduced(theirs, given.user, given.second_engine)


if __name__ == "__main__":
    sys.exit(main())
