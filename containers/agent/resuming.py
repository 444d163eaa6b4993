"""Noting each finished step, extension and post-install command, and passing over them in a resumed build."""

import collections
import os
import re
import tempfile

from easybuild.framework import easyblock
from easybuild.framework.easyconfig import parser
from easybuild.framework.easyconfig.easyconfig import EasyConfig
from easybuild.tools import filetools
from easybuild.tools.utilities import remove_unwanted_chars

from agent import checkpoint, resume_point
from agent.events import Events, describe_error, text
from agent.hashes import hashes_of
from agent.hints import Any, Callable, Deque, Dict, List, Optional, Record, Set
from agent.wrapping import wrap

# These change no file of the build, and set up objects that cannot be kept.
_RUN_AGAIN = ("ready", "prepare", "postiter")
_EXTENSION_OPTIONS_OF_NO_EFFECT = (
    "modulename",
    "options",
    "sanity_",
    "unversioned_",
    "checksums",
    "source_urls",
)


class Steps(object):
    def __init__(self, task, events):
        # type: (Record, Events) -> None
        self._path, self._events = task["checkpoint"], events
        self._is_resumed = self._is_catching_up = bool(task["resumes"])
        self._block = None  # type: Any
        self._start = {}  # type: Record
        self._step = ""
        self._used = set()  # type: Set[str]
        self._earlier_steps = collections.deque()  # type: Deque[Record]
        self._earlier_items = []  # type: List[Record]
        self._install_outputs = []  # type: List[Any]
        wrap(easyblock.EasyBlock, "init_ext_instances", self._make_extensions)
        wrap(EasyConfig, "__getitem__", self._get_parameter)
        wrap(easyblock.EasyBlock, "make_dir", self._make_dir)
        wrap(easyblock.EasyBlock, "run_post_install_commands", self._run_commands)
        for name in ("install_extensions_sequential", "install_extensions_parallel"):
            wrap(easyblock.EasyBlock, name, self._install_extensions)

    def pass_over(self, block, step):
        # type: (Any, str) -> bool
        """If the earlier build has done this step, only its effects in memory are repeated."""
        while self._earlier_steps and self._earlier_steps[0]["changes"]:
            record = self._earlier_steps.popleft()
            checkpoint.restore(block, record["changes"])
            filetools.mkdir(record["directory"], parents=True)
            os.chdir(record["directory"])
            if record["step"] == step:
                return True
        return False

    def perform(self, block, step, run):
        # type: (Any, str, Callable[[], None]) -> None
        self._block, self._step, self._used = block, step, set()
        if step == easyblock.FETCH_STEP:
            run()
            self._begin(block)
        elif self._is_catching_up and not self._start:
            self._give_up("its fetch step is skipped")
        elif self._earlier_steps:
            self._run_again(self._earlier_steps.popleft(), run)
        else:
            if self._is_catching_up:
                self._is_catching_up = False
                self._events.emit("resumed", step=step)
            self._run_and_note(block, run)
            self._earlier_items = []

    def _begin(self, block):
        # type: (Any) -> None
        self._start = _describe(block)
        kept = []  # type: List[Record]
        if self._is_catching_up:
            earlier = checkpoint.read(self._path)
            try:
                kept = resume_point.still_valid(earlier, self._start, block)
            except resume_point.StartAgain as reason:
                self._give_up(str(reason))
            except Exception:  # another release of ebrig may have written it
                self._give_up("the record of the earlier build could not be read")
            block.builddir = self._start["builddir"] = earlier[0]["builddir"]
            self._start["temporary"] = earlier[0]["temporary"]
        if any(record["step"] == "source" for record in kept):
            block.checksum_step()  # EasyBuild 4 does this in the step that unpacks
        self._install_outputs = [
            (each["item"], each["output"]) for each in kept if each["kind"] == "extension"
        ]
        for record in kept:
            self._earlier_steps.extend([record] * (record["kind"] == "step"))
            self._earlier_items = [] if record["kind"] == "step" else self._earlier_items + [record]
        checkpoint.write(self._path, [self._start] + kept, "wb")

    def _run_again(self, record, run):
        # type: (Record, Callable[[], None]) -> None
        if record["step"] != self._step:
            self._give_up("the earlier build went through other steps")
        filetools.mkdir(record["directory"], parents=True)  # the cleanup step may have removed it
        try:
            run()
        except Exception:
            self._give_up("its %s step could not run again: %s" % (self._step, describe_error()[-200:]))

    def _run_and_note(self, block, run):
        # type: (Any, Callable[[], None]) -> None
        before = None if self._step in _RUN_AGAIN else checkpoint.State(block)
        self._note("started")
        try:
            run()
        except easyblock.StopException:
            self._note_step(block, before)
            raise
        except Exception:
            self._note("failed")
            raise
        self._note_step(block, before)

    def _note_step(self, block, before):
        # type: (Any, Optional[checkpoint.State]) -> None
        changes = before and checkpoint.State(block).changes_since(before)
        used = sorted(self._used.union(changes["parameters"])) if changes else []
        self._note("step", changes=changes, used=used, directory=_directory(block))

    def _note(self, kind, **fields):
        # type: (str, **Any) -> None
        if self._start:  # under --module-only, nothing is fetched or built
            checkpoint.write(self._path, [dict(fields, kind=kind, step=self._step)])

    def _give_up(self, reason):
        # type: (str) -> None
        """The host then starts a new container with clean folders."""
        self._events.emit("cannot_resume", reason=text(reason))
        os._exit(0)

    def _get_parameter(self, original, easyconfig, name):
        # type: (Any, Any, str) -> Any
        if self._block is not None and easyconfig is self._block.cfg:
            self._used.add(name)
        return original(easyconfig, name)

    def _make_dir(self, original, block, path, *args, **kwargs):
        # type: (Any, Any, str, *Any, **Any) -> None
        if self._is_catching_up:
            filetools.mkdir(path, parents=True)  # EasyBuild would empty it
        else:
            original(block, path, *args, **kwargs)

    def _run_commands(self, original, block, commands=None):
        # type: (Any, Any, Any) -> Any
        own = self._start.get("commands")
        if commands is not None or block is not self._block or self._step != "postproc" or not own:
            return original(block, commands=commands)
        done = len(self._earlier_items)
        given = block.cfg["postinstallcmds"]
        if len(given) != len(own):  # its easyblock has added some
            return original(block)
        for command, written in list(zip(given, own))[done:]:
            original(block, commands=[command])
            self._note("command", item=written)
        return None

    def _make_extensions(self, original, block):
        # type: (Any, Any) -> None
        """The sanity check of a Python package looks for downloads in what pip printed."""
        original(block)
        for item, output in self._install_outputs if block is self._block else []:
            for extension, described in zip(block.ext_instances, self._start["extensions"]):
                if output and described == item:
                    extension.install_cmd_output = output

    def _install_extensions(self, original, block, install=True):
        # type: (Any, Any, bool) -> Any
        everything = block.ext_instances
        if (
            block is not self._block
            or not install
            or len(everything) != len(self._start.get("extensions", ()))
        ):
            return original(block, install=install)
        done = self._earlier_items
        installed = [record["item"] for record in done]
        remaining = []
        for extension, item in zip(everything, self._start.get("extensions", ())):
            if item in installed:
                installed.remove(item)
                continue
            remaining.append(extension)
            self._note_when_installed(extension, item)
            if self._is_resumed:  # patches would not apply twice
                _remove_unpacked(block, extension)
        if done:
            block.module_extra_extensions = done[-1]["module_text"]
        block.ext_instances = remaining
        try:
            return original(block, install=install)
        finally:
            block.ext_instances = everything

    def _note_when_installed(self, extension, item):
        # type: (Any, Any) -> None
        def last_substep(original, *args, **kwargs):
            # type: (Any, *Any, **Any) -> Any
            result = original(*args, **kwargs)
            left = {
                "module_text": self._block.module_extra_extensions,
                "output": getattr(extension, "install_cmd_output", None),
            }
            self._note("extension", item=item, used=sorted(self._used), **left)
            return result

        wrap(
            extension,
            "post_install_extension" if hasattr(extension, "post_install_extension") else "postrun",
            last_substep,
        )


def _remove_unpacked(block, extension):
    # type: (Any, Any) -> None
    folder = os.path.join(block.builddir, remove_unwanted_chars(extension.name))
    if (
        extension.src
        and not block.build_in_installdir
        and not ("%s/" % block.start_dir).startswith(folder + "/")
    ):
        filetools.remove_dir(folder)


def _describe(block):
    # type: (Any) -> Record
    """What the easyconfig asks for, in the parts that can be compared with an edited one."""
    written = as_written(block)
    commands = written.get("postinstallcmds")
    return {
        "parameters": {name: _as_text(value) for name, value in written.items() if name in block.cfg},
        "files": _hashes(block.src + [patch for patch in block.patches if not patch.get("postinstall")]),
        "late_patches": _hashes([patch for patch in block.patches if patch.get("postinstall")]),
        "commands": [_as_text(command) for command in commands]
        if isinstance(commands, (list, tuple))
        else [],
        "extensions": [_describe_extension(each) for each in block.exts or []],
        "postproc_repeats": not any(patch.get("postinstall") for patch in block.patches)
        and not _has_own_postproc(block),
        "iterations": block.det_iter_cnt(),
        "builddir": str(block.builddir),
        "temporary": tempfile.gettempdir(),
    }


def as_written(block):
    # type: (Any) -> Record
    """The parameters in the easyconfig's text, before any hook or easyblock has changed them."""
    return {_usual_name(name): value for name, value in block.cfg.parser.get_config_dict().items()}


def _usual_name(parameter):
    # type: (str) -> str
    """EasyBuild 5 also takes names such as configure_opts."""
    renamed = getattr(parser, "DEPRECATED_EASYCONFIG_PARAMETERS", {}).get(parameter, [parameter])[0]
    return str(getattr(parser, "ALTERNATIVE_EASYCONFIG_PARAMETERS", {}).get(renamed, renamed))


def _has_own_postproc(block):
    # type: (Any) -> bool
    """That of GCC, for one, moves files, and cannot run twice."""
    own = [kind for kind in type(block).__mro__ if not re.search(r"\.(framework|generic)\.", kind.__module__)]
    return any(name in vars(kind) for kind in own for name in ("post_install_step", "post_processing_step"))


def _describe_extension(extension):
    # type: (Record) -> List[Any]
    options = extension.get("options") or {}
    shaping = sorted(name for name in options if not name.startswith(_EXTENSION_OPTIONS_OF_NO_EFFECT))
    files = _hashes([{"path": extension.get("src")}] + list(extension.get("patches") or []))
    return [
        extension["name"],
        _as_text([extension.get("version")] + [(name, options[name]) for name in shaping]),
        files,
    ]


def _as_text(value):
    # type: (Any) -> str
    """The default of an option may be a function, whose address differs in each process."""
    return re.sub(r" at 0x[0-9a-f]+>", ">", repr(value))


def _hashes(files):
    # type: (List[Any]) -> Dict[str, str]
    return {each["name"]: each["sha256"] for each in hashes_of(files)}


def _directory(block):
    # type: (Any) -> str
    try:
        return os.getcwd()
    except OSError:  # the step has removed it
        return str(block.builddir)
