"""Refusing a request that cannot be right, before anything is started."""

import os

from ebrig.builds.resolve import work_directory
from ebrig.builds.resolve.cpu import choose_cpu
from ebrig.core.choices import LAST_EASYBUILD_4
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.host import machine
from ebrig.core.request import (
    BuildRequest,
    InputOptions,
    Options,
    ReachOptions,
    RunOptions,
    is_free_in_container,
)
from ebrig.core.secrets import is_secret
from ebrig.core.settings import cache_directory, proxies
from ebrig.easybuild import arguments, configuration, releases
from ebrig.images.recipe import Recipe
from ebrig.images.selection import image_source
from ebrig.images.source import ImageSource


def check(options: Options) -> ImageSource:
    """Returns what the image is made from."""
    check_paths(options)
    if _builds_here(options):
        work_directory.check(options)
    releases.check_choice(options.easybuild)
    source = image_source(options)
    _check_combination(options, source)
    choose_cpu(options)
    return source


def with_stack_layout(request: BuildRequest) -> Options:
    """Unless told otherwise, a stack is laid out as the builds on it are."""
    options, subdir = request.options, arguments.value_of(configuration.shared_by(request), "subdir-modules")
    if subdir is None or options.stack_module_path != Options().stack_module_path:
        return options
    return options.replace(stack_module_path=(os.path.join(subdir, "all"),))


def check_paths(options: InputOptions) -> None:
    for flag, folders in (
        ("--sources", options.sources),
        ("--robot-path", options.robot_path),
        ("--stack", options.stack),
    ):
        what = f"{flag} folder"
        for folder in folders:
            if not os.path.exists(folder):
                raise missing(what, folder)
            if not os.path.isdir(folder) or not os.access(folder, os.R_OK | os.X_OK):
                raise UsageError(f"The {what} {folder} is not a folder that this user can read.")
    for stack in options.stack:
        if options.prefix.startswith(f"{stack}/") or ":" in str(stack) or not is_free_in_container(stack):
            remedy = (
                "Give a stack with no colon in its path, and a --prefix that is its own path or outside it."
            )
            raise UsageError(f"The stack {stack} cannot be mounted at its own path.", remedy)
    targets = [options.prefix, *map(str, options.stack)]
    for mount in options.mount:
        if not os.path.exists(mount.source):
            raise missing("--mount source", mount.source)
        if mount.target in targets or options.prefix.startswith(mount.target + "/"):
            raise UsageError(
                f"--mount {mount} would cover the prefix, a stack or another mount.",
                "Mount it at another path.",
            )
        targets.append(mount.target)
    if os.path.isfile(cache := cache_directory(options)):
        raise UsageError(f"The cache directory {cache} is a file.", "Choose another with --cache-dir.")


def variables(options: ReachOptions) -> dict[str, str]:
    """What the builds get from --proxy and --env."""
    given = given_variables(options).items()
    passed = {name: value for name, value in given if not configuration.is_option(name, value, options)}
    return ({} if options.offline else proxies(options)) | passed


def given_variables(options: ReachOptions) -> dict[str, str]:
    values = {}
    for entry in options.env:
        name, equals, value = entry.partition("=")
        if not equals and name not in os.environ:
            raise UsageError(
                f"--env {name}: this variable is not set.", f"Export it, or write --env {name}=VALUE."
            )
        values[name] = value if equals else os.environ[name]
    return values


def _builds_here(options: RunOptions) -> bool:
    """Not on a login node."""
    return options.executor == "local" or machine.is_in_a_job()


def _check_combination(options: Options, source: ImageSource) -> None:
    needs_5 = releases.is_release(options.easybuild) and not options.easybuild.startswith("4.")
    older = f"Use --easybuild {LAST_EASYBUILD_4}."
    if needs_5 and isinstance(source, Recipe) and source.arch in source.system.easybuild_4_only_on:
        raise UsageError(f"The modules tool of {source.system.title} is too old for EasyBuild 5.", older)
    if needs_5 and (options.python or "").startswith("2"):
        raise UsageError(f"EasyBuild {options.easybuild} does not run on Python 2.", older)
    for name, _, value in (entry.partition("=") for entry in options.requested_env):
        if name.startswith(configuration.PREFIX):
            remedy = (
                "Give it with --env. An option that makes a build do less reaches only the requested builds."
            )
            raise UsageError(f"--requested-env cannot set {name}, which is an option of EasyBuild.", remedy)
        if is_secret(name, value, options.not_secret):
            raise UsageError(
                f"--requested-env cannot keep the value of {name} secret.", "Give it with --env."
            )
    if options.demanded_gpus and options.arch != machine.architecture() and _builds_here(options):
        raise UsageError(
            "An emulated architecture cannot use GPUs.", f"Leave out --gpus, or use a {options.arch} host."
        )
