"""The arguments after `--`: which are refused, and which containers get each of the others."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from ebrig.core.easybuild_options import FILE_OPTIONS as FILE_OPTIONS
from ebrig.core.errors import UsageError
from ebrig.core.secrets import secrets_in, secrets_in_headers

# A build with one of these can end without a module, so nothing can be built on it.
HALTING = ("stop", "sanity-check-only", "module-only", "skip")
ON_INSTALLED = ("--sanity-check-only", "--module-only", "--skip")
_SKIPPING = ("skip-test-step", "skip-test-cases", "skip-sanity-check", "skip-extensions")
REDUCING = (*HALTING, *_SKIPPING, "ignore-test-failure", "ignore-checksums")
FOR_GPUS = ("cuda-compute-capabilities", "amdgcn-capabilities")
FETCHING = ("fetch", "fetch-all")
# These build nothing. They check or edit the named easyconfigs, and leave their dependencies alone.
STYLE_CHECKS = ("check-contrib", "check-style")
INJECTING = ("inject-checksums", "inject-checksums-to-json")
_UTILITIES = (*STYLE_CHECKS, *INJECTING, "check-conflicts", "extended-dry-run", "fix-deprecated-easyconfigs")
_NOT_INSTALLING = frozenset([*HALTING, *FETCHING, *_UTILITIES])
_NOT_BUILDING = frozenset(["module-only", "sanity-check-only", *FETCHING, *_UTILITIES])
# ebrig fetches these itself. For each, the repository that it is about.
CHANGES = {
    "from-pr": "easyconfigs",
    "from-commit": "easyconfigs",
    "include-easyblocks-from-pr": "easyblocks",
    "include-easyblocks-from-commit": "easyblocks",
}
_SUBDIRS = ("subdir-software", "subdir-modules", "subdir-data")
EULA_OPTION = "accept-eula-for"
SECRET_OPTIONS = ("http-header-fields-urlpat",)
NO_ROBOT = "--disable-robot"
# Each use of these counts. Of any other option, only the last does.
_REPEATABLE = (*CHANGES, *SECRET_OPTIONS, "easystack", "try-amend")
# For these, 1 and 0 are values, and not on and off.
_NUMERIC = re.compile(
    r"(max-)?parallel|umask|group|deprecated|job-.+|wait-on-lock.*|package-release|module-cache-suffix"
    r"|.*-(timeout|max-age|max|maxsize|from-pr|version)|max-fail-ratio.*"
)
_REQUESTED_ONLY = (*REDUCING, "set-default-module")
# These do less only with this value; the agent knows them too.
_REDUCING_SPELLINGS = ("--strict=ignore", "--disable-mpi-tests")
# The plan says which builds are hidden, and which are left after filtering.
_PLANNING_ONLY = ("hidden", "filter-ecs", "only-blocks", "map-toolchains", "robot")

_REFUSED = {
    "Use ebrig's --prefix.": ("installpath", "prefix", "pretend"),
    "Give ebrig's --prefix a folder above them, and the rest to --subdir-software and --subdir-modules.": (
        *("installpath-software", "installpath-modules", "installpath-data"),
    ),
    "Choose where builds work with --work-dir, and where their logs go with --out.": (
        *("buildpath", "tmpdir", "tmp-logdir", "locks-dir"),
        *("failed-install-logs-path", "failed-install-build-dirs-path"),
    ),
    "Use ebrig's --sources.": ("sourcepath", "sourcepath-data"),
    "Use ebrig's --robot-path.": ("robot-paths",),
    "Submit the ebrig command itself as the job.": ("job",),
    "Every run writes report.md and comment.md; ebrig report post uploads them.": (
        *("upload-test-report", "dump-test-report"),
    ),
    "Use ebrig's --github-account.": ("pr-target-account",),
    "Use ebrig render for a recipe.": ("containerize",),
    "Use ebrig plan, which lists the builds; with --json it gives the graph.": (
        *("dry-run", "dry-run-short", "missing-modules", "dep-graph"),
    ),
    "Build with -- --stop=configure, then open that environment with ebrig shell.": ("dump-env-script",),
    "Use ebrig doctor for this host; the report of any build describes its container.": (
        *("check-eb-deps", "show-system-info"),
    ),
    "The report of any build lists the full configuration.": ("show-config", "show-full-config"),
    "The logs are in the run directory, under logs/.": ("last-log",),
    "Use ebrig cache list.": ("list-installed-software",),
    "Choose the release with ebrig's --easybuild.": ("install-latest-eb-release",),
    "Each build already has a container of its own: leave it out.": ("bwrap",),
    "Give ebrig build the folder of easyconfigs.": ("regtest", "aggregate-regtest"),
    "It needs your GitHub token, which no container gets: run eb itself (pip install easybuild).": (
        *("new-pr", "new-pr-from-branch", "new-branch-github", "update-pr", "update-branch-github"),
        *("sync-pr-with-develop", "sync-branch-with-develop", "merge-pr", "close-pr", "add-pr-labels"),
        *("list-prs", "preview-pr", "review-pr", "check-github", "install-github-token"),
    ),
    "It builds nothing and needs no container: run eb itself (pip install easybuild).": (
        *("search", "search-filename", "search-short", "show-ec", "copy-ec", "create-index", "terse"),
        *("list-easyblocks", "list-software", "list-toolchains"),
        *("version", "help", "shorthelp", "confighelp"),
        *("show-default-configfiles", "show-default-moduleclasses", "avail-cfgfile-constants", "avail-hooks"),
        *("avail-easyconfig-constants", "avail-easyconfig-licenses", "avail-easyconfig-params"),
        *("avail-easyconfig-templates", "avail-job-backends", "avail-module-naming-schemes"),
        *("avail-modules-tools", "avail-repositories", "avail-toolchain-opts"),
    ),
    "Name the easyconfig, and use the option's --try- form.": (
        *("amend", "software", "software-name", "software-version"),
        *("toolchain", "toolchain-name", "toolchain-version"),
    ),
}
_REMEDIES = {name: remedy for remedy, names in _REFUSED.items() for name in names}
_TRYING = (
    *("try-amend", "try-software", "try-software-name", "try-software-version", "try-update-deps"),
    *("try-toolchain", "try-toolchain-name", "try-toolchain-version", "try-ignore-versionsuffixes"),
)
_KNOWN = (
    *(*_REQUESTED_ONLY, *FETCHING, *FILE_OPTIONS, *SECRET_OPTIONS, *_PLANNING_ONLY, *_REMEDIES, *_TRYING),
    *(*CHANGES, *_UTILITIES, *_SUBDIRS, "easystack", "ignoreconfigfiles"),
)
_SHORT = {
    "a": "avail-easyconfig-params",
    "b": "only-blocks",
    "C": "containerize",
    "D": "dry-run-short",
    "h": "shorthelp",
    "H": "help",
    "M": "missing-modules",
    "S": "search-short",
    "x": "extended-dry-run",
    "k": "skip",
    "p": "pretend",
    "r": "robot",
    "s": "stop",
    "t": "skip-test-cases",
    "u": "upload-test-report",
}


@dataclass(frozen=True)
class Argument:
    flag: str
    value: str | None = None
    files: tuple[str, ...] = ()  # what the value names, once found

    @property
    def name(self) -> str:
        return self.flag.lstrip("-").removeprefix("disable-")

    def __str__(self) -> str:
        if self.value is None:
            return self.flag
        return self.flag + ("=" if self.flag.startswith("--") else "") + self.value


def parse(words: Sequence[str]) -> list[Argument]:
    """Read them as eb would, and refuse those that ebrig cannot honour."""
    arguments: list[Argument] = []
    for word in words:
        open_option = arguments[-1] if arguments and arguments[-1].value is None else None
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            arguments.append(Argument(re.sub(r"^--enable-", "--", flag), value if equals else None))
        elif joined := re.fullmatch(r"-([sb])(\w+)", word):
            arguments.append(Argument(_long_form(joined[1]), joined[2]))
        elif re.fullmatch(r"-[A-Za-z]+", word):
            arguments += [Argument(_long_form(letter)) for letter in word[1:]]
        elif open_option and (not word.endswith(".eb") or open_option.name == "filter-ecs"):
            arguments[-1] = Argument(open_option.flag, word)
        else:
            raise UsageError(
                f"'{word}' after -- is not an option of EasyBuild.", "Name easyconfigs before --."
            )
    for argument in arguments:
        _check(argument)
    return in_effect(arguments)


def in_effect(arguments: Sequence[Argument]) -> list[Argument]:
    """Without those that a later one overrides. Lists of licences and of configuration files are joined."""
    last: dict[object, Argument] = {}
    for each in arguments:
        earlier = last.pop(key := each if each.name in _REPEATABLE else each.name, None)
        if each.name in (EULA_OPTION, "configfiles", "ignoreconfigfiles") and earlier and earlier.value:
            values = f"{earlier.value},{each.value or ''}".split(",")[::-1]
            each = Argument(each.flag, ",".join(list(dict.fromkeys(filter(None, values)))[::-1]))
        last[key] = each
    if (
        len(utilities := sorted({each.flag for each in last.values() if utility_option_among([each.flag])}))
        > 1
    ):
        raise UsageError(
            f"EasyBuild would do only one of {' and '.join(utilities)}.", "Run ebrig once for each."
        )
    return list(last.values())


def word_for(name: str, value: str) -> str:
    """The argument for an option that a file or a variable gives as a name and a value."""
    if not (value.isdigit() and _NUMERIC.fullmatch(name)):
        if value.lower() in ("1", "true", "yes", "y", "on"):
            return f"--{name}"
        if value.lower() in ("0", "false", "no", "off"):
            return f"--disable-{name}"
    return f"--{name}={value}"


def _long_form(letter: str) -> str:
    return f"--{_SHORT[letter]}" if letter in _SHORT else f"-{letter}"


def _check(argument: Argument) -> None:
    name = argument.name
    if name == "robot" and argument.value:
        name = "robot-paths"
    if name in _REMEDIES and not argument.flag.startswith("--disable-"):
        raise UsageError(f"EasyBuild's {argument.flag} cannot be used here.", _REMEDIES[name])
    if name in (*FILE_OPTIONS, "easystack") and argument.value is None:
        raise UsageError(f"EasyBuild's {argument.flag} needs a file.")
    if name in _SUBDIRS and not re.fullmatch(
        r"(\w[\w.+@-]*(/|$))*", "/" if argument.value is None else argument.value
    ):
        raise UsageError(
            f"EasyBuild's {argument.flag} needs a folder within the prefix, not '{argument.value or ''}'.",
            "Give a relative path of letters, digits and ./+@-_, and the folder above it to --prefix.",
        )
    if name in CHANGES:
        _check_change(argument)
    # eb accepts abbreviations, which would slip past the classes above.
    if argument.flag.startswith("--") and name not in _KNOWN:
        longer = [known for known in _KNOWN if known.startswith(name)]
        if longer:
            raise UsageError(f"Write EasyBuild's {argument.flag} in full.", f"Did you mean '--{longer[0]}'?")


def _check_change(argument: Argument) -> None:
    if argument.name.endswith("-pr"):
        pattern, expected = r"\d{1,9}(@[\w:.+-]+)?", "a number, N@COMMIT or N@DATE"
    else:
        pattern, expected = r"[0-9a-f]{7,40}", "a commit's hash"
    if not re.fullmatch(rf"{pattern}(,{pattern})*", argument.value or ""):
        raise UsageError(f"{argument.flag} needs {expected}, not '{argument.value or ''}'.")


def for_planning(arguments: Iterable[Argument]) -> list[str]:
    """Nearly all, so that a misspelt option is found before any build."""
    return [str(argument) for argument in arguments if argument.name not in (*FETCHING, *_UTILITIES, "robot")]


def for_build(
    arguments: Iterable[Argument], requested: bool, needed_by_others: bool, needed_to_fetch: bool = False
) -> list[str]:
    withheld = {*_PLANNING_ONLY, *_TRYING, *(FETCHING if needed_to_fetch else ())}
    withheld.update(() if requested else (*_REQUESTED_ONLY, *_UTILITIES))
    withheld.update(HALTING if needed_by_others else ())
    words = [str(argument) for argument in arguments if argument.name not in withheld]
    return [word for word in words if requested or word not in _REDUCING_SPELLINGS]


def value_of(arguments: Sequence[Argument], name: str) -> str | None:
    return next((argument.value for argument in reversed(arguments) if argument.name == name), None)


def without(words: Iterable[str], names: Collection[str]) -> list[str]:
    return [word for word in words if word.lstrip("-").partition("=")[0] not in names]


def only_fetch(words: Iterable[str]) -> bool:
    return any(word.removeprefix("--") in FETCHING for word in words)


def installs(words: Sequence[str]) -> bool:
    """Whether a build with these leaves a whole installation."""
    return len(without(words, _NOT_INSTALLING)) == len(words)


def fetches_to_build(words: Sequence[str]) -> bool:
    return len(without(words, _NOT_BUILDING)) == len(words)


def utility_option_among(words: Iterable[str]) -> str | None:
    """The name of the option that makes this no build at all."""
    names = (word.partition("=")[0].removeprefix("--") for word in words)
    return next((name for name in names if name in _UTILITIES), None)


def secrets_among(words: Sequence[str]) -> list[str]:
    headers = (each.value or "" for each in parse(words) if each.name in SECRET_OPTIONS)
    return [*secrets_in_headers("\n".join(headers)), *secrets_in(" ".join(words))]
