"""Build a real stack through ebrig's command line, offline. Run again, it goes on from the cache.

Options that are not listed here go to ebrig build, such as --engine, --out and --work-dir.
"""

import argparse
import itertools
import os
import sys
import tempfile
from pathlib import Path

from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory
from ebrig.easybuild import releases
from measuring import EBRIG
from real_stack import comparison, easyconfigs, pipeline, repeating
from real_stack.sources import Sources

_SYSTEM = ["--os", "debian-12", "--bootstrap", "--network", "host"]


def main() -> None:
    given, others = parse_arguments(sys.argv[1:])
    options = Options(cache_dir=given.cache_dir)
    cache = cache_directory(options)
    folder = cache / "real-stack"
    files = write_easyconfigs(folder, options, given.system_gcc)
    if given.pipeline:
        sys.exit(pipeline.build(files.values(), folder / "sources", folder / "pipeline"))
    system = [*_SYSTEM, f"--cache-dir={cache}"]
    if given.compare:
        sys.exit(comparison.compare(files, folder / "sources", cache, [*system, *others]))
    if given.measure:
        sys.exit(repeating.measure(given.measure, files, folder / "sources", cache, [*system, *others]))
    split = others.index("--") if "--" in others else len(others)
    arguments = [*system, "--offline", f"--sources={folder / 'sources'}", *others[:split]]
    arguments += ["--", f"--hooks={easyconfigs.HOOKS}", *others[split + 1 :]]
    os.execv(EBRIG, [EBRIG, "build", *(str(files[name]) for name in given.targets), *arguments])


def parse_arguments(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    names = [each.name for each in easyconfigs.stack(system_gcc=False)]
    parser = argparse.ArgumentParser(
        usage="scripts/real-stack [TARGET...] [OPTION...]",
        description=__doc__,
        epilog=f"A target is built afresh, on what it needs. The last is the default: {', '.join(names)}.",
        allow_abbrev=False,
    )
    parser.add_argument("--system-gcc", action="store_true", help="Use the image's GCC in GCCcore's place.")
    parser.add_argument("--compare", action="store_true", help="Time the part above Open MPI against eb.")
    parser.add_argument("--measure", action="append", choices=repeating.CASES, help="Time a repeated build.")
    parser.add_argument("--pipeline", action="store_true", help="Build it with the example site's pipeline.")
    parser.add_argument("--cache-dir", type=Path, help="As for ebrig. The sources are kept there too.")
    # Further on, a word may be the value of one of ebrig's options.
    targets = list(itertools.takewhile(lambda word: not word.startswith("-"), words))
    if unknown := [name for name in targets if name not in names]:
        parser.error(f"{unknown[0]} is not in the stack. Choose from {', '.join(names)}.")
    given, others = parser.parse_known_args(words[len(targets) :])
    if (given.compare or given.measure) and targets:
        parser.error("--compare and --measure take no target.")
    if given.pipeline and (targets or others):
        parser.error("--pipeline takes no target and no option of ebrig. Set variables such as EBRIG_ENGINE.")
    given.targets = targets or [easyconfigs.WHOLE.name]
    return given, others


def write_easyconfigs(folder: Path, options: Options, system_gcc: bool) -> dict[str, Path]:
    release = releases.obtain(options, Progress(), Watch(sys.stderr.buffer.write, lambda: None))
    shipped = release.shipped_easyconfigs()
    destination = folder / ("on-system-gcc" if system_gcc else "easyconfigs")
    destination.mkdir(parents=True, exist_ok=True)
    files = {}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        sources = Sources(folder / "sources", Path(scratch))
        for each in easyconfigs.stack(system_gcc):
            files[each.name] = destination / each.file_name
            original = Path(str(release.easyconfigs), shipped[each.shipped])
            files[each.name].write_text(easyconfigs.derive(each, original, sources))
    return files


if __name__ == "__main__":
    main()
