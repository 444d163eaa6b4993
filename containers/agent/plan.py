"""The task that resolves the requested easyconfigs into a graph, with EasyBuild's own API."""

import gc
import logging
import os
import shutil

from easybuild.framework.easyconfig import easyconfig as parsing
from easybuild.framework.easyconfig.easyconfig import (
    ActiveMNS,
    EasyConfig,
    process_easyconfig,
    robot_find_easyconfig,
)
from easybuild.framework.easyconfig.parser import EasyConfigParser
from easybuild.framework.easyconfig.tools import det_easyconfig_paths, parse_easyconfigs
from easybuild.framework.easyconfig.tweak import tweak
from easybuild.tools.config import ConfigurationVariables, build_option, install_path
from easybuild.tools.hooks import START, load_hooks, run_hook
from easybuild.tools.module_naming_scheme.utilities import det_full_ec_version
from easybuild.tools.modules import modules_tool
from easybuild.tools.options import set_up_configuration
from easybuild.tools.systemtools import check_os_dependency
from easybuild.tools.toolchain.utilities import search_toolchain

from agent import configuration, home, needs, stack
from agent.events import Events, describe_error, text
from agent.hints import Any, Dict, List, Optional, Record, Set
from agent.wrapping import wrap


def run(task, events):
    # type: (Record, Events) -> None
    gc.set_threshold(100000)  # all that is parsed stays in use, and each collection would go through it again
    environment = configuration.recordable_environment(task)
    configuration.point_to_modules_tool()
    home.lend(task["home"])
    parser, settings = set_up_configuration(args=task["arguments"], silent=True)
    configuration.announce(parser, environment, events)
    if not parser.options.logtostdout:
        logging.disable(logging.INFO)  # this log is not kept, and a large graph writes thousands of lines
    build_specs, tweaking, tweak_folders = settings[0], settings[6], settings[-1]
    run_hook(START, load_hooks(parser.options.hooks))
    configuration.announce_credentials(parser.options, events)

    try:
        modules_tool()
    except Exception:
        # The image's fault, unless a hook of the user's crashed on the tool's command.
        if not parser.options.hooks or parser.options.hooks not in describe_error():
            events.emit("unfit", error=describe_error())
        raise

    # The host adds what is lacking to the image, so it must not stop the parsing.
    EasyConfig.validate_os_deps = lambda _: True
    graph = Graph(task["known_modules"], task["stack_module_paths"], task["reuses_stacks"])
    looked_up = _note_lookups(only_toolchains=not task["stack_module_paths"])
    requested = []  # type: List[Any]
    for path in det_easyconfig_paths(task["easyconfigs"]):
        # One at a time: EasyBuild would let one bad file cancel all the others.
        try:
            requested += parse_easyconfigs([(path, False)])[0]
        except Exception:
            graph.add_unusable(path, describe_error())["requested"] = True
    if tweaking and build_specs and requested:
        requested = tweak(requested, build_specs, modules_tool(), targetdirs=tweak_folders)
    graph.add_requested(requested)

    for node in graph.nodes:
        parsed = node.pop("parsed", None)
        if parsed:
            node.update(needs.describe(parsed))
            node["os_packages"] = _lacking_os_packages(parsed["ec"])
        has_a_file = parsed or not node.get("stack_module")
        if has_a_file and not node["path"].startswith(tuple(task["lasting_folders"])):
            is_a_block = bool(parsed and parsed.get("original_spec"))  # whose file has a random name
            name = node["usual_name"] if is_a_block else os.path.basename(node["path"])
            node["path"] = _keep_generated(node, name, task["generated"], task["generated_later"])
        events.emit("node", node=node)
    for path in sorted(looked_up):
        events.emit("looked_up", path=text(path))


def _note_lookups(only_toolchains):
    # type: (bool) -> Set[str]
    """EasyBuild also reads easyconfigs that are in no graph: those of subtoolchains, and of a stack."""
    paths = set()  # type: Set[str]
    toolchains = {each.NAME for each in search_toolchain("")[1]}

    def find(original, name, version):
        # type: (Any, str, str) -> Any
        path = original(name, version)
        paths.update([path] if path and (name in toolchains or not only_toolchains) else [])
        return path

    wrap(parsing, "robot_find_easyconfig", find)
    return paths


_installed = {}  # type: Dict[str, bool]


def _lacking_os_packages(easyconfig):
    # type: (Any) -> List[List[str]]
    declared = easyconfig["osdependencies"] if build_option("check_osdeps") else []
    groups = [list(each) if isinstance(each, (list, tuple)) else [each] for each in declared]
    for name in {name for group in groups for name in group} - set(_installed):
        _installed[name] = bool(check_os_dependency(name))
    return [[text(name) for name in group] for group in groups if not any(_installed[name] for name in group)]


def _file_name(dependency):
    # type: (Record) -> str
    return "%s-%s.eb" % (dependency["name"], det_full_ec_version(dependency))


def _absent_toolchain(path):
    # type: (str) -> Optional[str]
    """Without its toolchain an easyconfig fails to parse, often with an error about something else."""
    try:
        toolchain = EasyConfigParser(filename=path).get_config_dict()["toolchain"]
        name, version = toolchain["name"], toolchain["version"]
        is_there = name in ("system", "dummy") or robot_find_easyconfig(name, version)
    except Exception:
        return None
    return None if is_there else "%s-%s.eb" % (name, version)


def _keep_generated(node, name, folder, folder_later):
    # type: (Record, str, str, str) -> str
    """Easyconfigs that EasyBuild wrote itself, as for --try-*, lie in its temporary directory."""
    shutil.copyfile(node["path"], os.path.join(folder, name))
    return os.path.join(folder_later, name)


class Graph(object):
    """Walks the dependencies itself, as resolve_dependencies() drops the edges and stops at the first gap."""

    def __init__(self, known_modules, stack_module_paths, compares):
        # type: (List[str], List[str], bool) -> None
        """If it `compares`, it goes on through what a stack has, and the host decides what is outdated."""
        self._stack = stack_module_paths
        self._compares = compares
        self.nodes = []  # type: List[Record]
        self._ids = set()  # type: Set[str]
        self._known = set(known_modules)

    def add_requested(self, easyconfigs):
        # type: (List[Any]) -> None
        # All first, since one may be what another needs, under whatever file name.
        for node in [self._add(parsed) for parsed in easyconfigs]:
            node["requested"] = True
        for node in self.nodes:  # which grows meanwhile
            if "parsed" in node:
                self._link(node)

    def add_unusable(self, path, message, node_id=None):
        # type: (str, str, Optional[str]) -> Record
        problem = {"message": message}  # type: Record
        toolchain = _absent_toolchain(path)
        if toolchain:
            said = "Missing dependencies: its toolchain (no easyconfig %s gives it)" % toolchain
            problem = {"kind": "missing-dependency", "message": text(said), "missing": [toolchain]}
        return self._register({"id": node_id or path, "path": path, "problem": problem})

    def _register(self, node):
        # type: (Record) -> Record
        while node["id"] in self._ids:  # two requested files may give the same module
            node["id"] += "'"
        self._ids.add(node["id"])
        self.nodes.append(node)
        return node

    def _add(self, parsed):
        # type: (Any) -> Record
        easyconfig, module = parsed["ec"], parsed["full_mod_name"]
        prefix = ConfigurationVariables()["installpath"]
        capabilities = build_option("cuda_compute_capabilities") or easyconfig.get(
            "cuda_compute_capabilities"
        )
        kind = "data" if easyconfig.get("data_sources") else "software"
        install_dir = os.path.join(install_path(kind), ActiveMNS().det_install_subdir(easyconfig))
        module_file = os.path.join(install_path("modules"), build_option("suffix_modules_path"), module)
        is_in_hierarchy = module != parsed["short_mod_name"]
        folder = module_file[: -len(parsed["short_mod_name"])]
        return self._register(
            {
                "id": module,
                "path": parsed["spec"],
                "module_folder": os.path.relpath(folder, prefix) if is_in_hierarchy else "",
                "software": text(easyconfig["name"]),
                "version": text(easyconfig["version"]),
                "usual_name": text(_file_name(easyconfig)),
                "toolchain": text("%(name)s-%(version)s" % easyconfig["toolchain"]),
                "cuda_capabilities": [text(capability) for capability in capabilities or []],
                "module": module,
                "module_file": os.path.relpath(module_file, prefix),
                "install_dir": os.path.relpath(install_dir, prefix),
                "hidden": bool(parsed["hidden"]),
                "stack_module": stack.file_of(module, self._stack) if self._compares else None,
                "parsed": parsed,
            }
        )

    def _link(self, node):
        # type: (Record) -> None
        node["dependencies"], node["external_modules"], missing, absent_files, external = [], [], [], [], []
        easyconfig = node["parsed"]["ec"]
        # EasyBuild expects what fetching needs to be installed already; here nothing is.
        for dependency in easyconfig.all_dependencies + (easyconfig.get("source_deps") or []):
            module = dependency["full_mod_name"]
            if dependency.get("external_module"):
                node["external_modules"].append(module)
                if not modules_tool().exist([module])[0]:
                    external.append(module)
                    missing.append("%s (an external module that is not in the container)" % module)
            elif module in self._ids or module in self._known or self._find(dependency):
                node["dependencies"].append(module)
            else:
                absent_files.append(_file_name(dependency))
                missing.append("%s (no easyconfig %s gives it)" % (module, absent_files[-1]))
        # A module loads the first of its multi_deps, though they are listed as needed only to build.
        loaded = {
            each["full_mod_name"]
            for each in easyconfig.all_dependencies
            if not each.get("build_only") or each["name"] in easyconfig["multi_deps"]
        }
        node["build_dependencies"] = [module for module in node["dependencies"] if module not in loaded]
        to_fetch = {each["full_mod_name"] for each in easyconfig.get("source_deps") or []}
        node["source_dependencies"] = [module for module in node["dependencies"] if module in to_fetch]
        if missing:
            message = "Missing dependencies: " + ", ".join(missing)
            node["problem"] = {
                "kind": "missing-dependency",
                "message": text(message),
                "missing": absent_files,
                "external": external,
            }

    def _find(self, dependency):
        # type: (Record) -> bool
        module = dependency["full_mod_name"]
        installed = stack.file_of(module, self._stack)
        if (self._compares or not installed) and self._find_easyconfig(dependency, installed):
            return True
        if installed:
            names = {"software": text(dependency["name"]), "version": text(dependency["version"])}
            self._register(
                dict(names, id=module, module=module, path=_file_name(dependency), stack_module=installed)
            )
        return bool(installed)

    def _find_easyconfig(self, dependency, installed):
        # type: (Record, Optional[str]) -> bool
        module = dependency["full_mod_name"]
        path = robot_find_easyconfig(dependency["name"], det_full_ec_version(dependency))
        if not path:
            return False
        path = os.path.realpath(path) if os.path.islink(path) else path
        try:
            blocks = process_easyconfig(path, hidden=bool(dependency.get("hidden")))
        except Exception:
            node = self.add_unusable(path, describe_error(), module)
            if installed:  # the stack's module serves, unless this file has changed
                node.update(module=module, usual_name=_file_name(dependency), stack_module=installed)
            return True
        for parsed in blocks:
            # An easyconfig may hide itself, and a name may differ from the file's.
            if parsed["full_mod_name"] == module:
                self._add(parsed)
                return True
        return False
