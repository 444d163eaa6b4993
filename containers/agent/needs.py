"""What a build will ask for: files, easyblocks, and a licence. The host checks these before any build."""

import inspect
import io
import os
import re
import tokenize

from easybuild.framework.easyblock import EasyBlock
from easybuild.tools.config import build_option
from easybuild.tools.filetools import encode_class_name

from agent import groups, home
from agent.events import text
from agent.files import CHECKSUMS_FILE, Files
from agent.hints import Any, Dict, List, Record
from agent.reading import read_or_empty

_GPU_TEMPLATES = re.compile(r"%\((?:cuda_|amdgcn_)|cuda_compute_capabilities|amdgcn_capabilities")
_CUDA_TEMPLATES = re.compile(r"^[^#\n]*%\(cuda_(?:cc|sm|compute|int)\w*\)s", re.MULTILINE)
# With CUDA, these stop if they are not told which GPUs to compile for.
_NEEDING_CAPABILITIES = {"EB_PyTorch", "EB_jaxlib", "EB_Hypre", "EB_LAMMPS", "EB_ELPA", "EB_SuiteSparse"}
_EULA_CALL = re.compile(r"\.check_accepted_eula\(([^)]*)")
_LICENCE_VARIABLES = ("LM_LICENSE_FILE", "INTEL_LICENSE_FILE", "LMCOMSOL_LICENSE_FILE")
_WAIVER = re.compile(r"requires_runtime_license'\] = False")
_eula_calls = {}  # type: Dict[type, List[str]]


def describe(parsed):
    # type: (Any) -> Record
    source = _without_comments(text(parsed["ec"].rawtxt))
    files = Files(parsed)
    words = re.findall(r"""['"]([\w.+-]+)['"]""", source)
    # A dependency's name says nothing of this build's easyblocks, unless an extension has it too.
    needed = {each["name"] for each in parsed["ec"].all_dependencies if words.count(each["name"]) == 1}
    names = set(words) - needed | set(files.extensions)
    classes = names | {encode_class_name(name) for name in names if not re.match(r"\d|[0-9a-f]{32}", name)}
    return {
        "checksums": _declared_checksums(source, parsed["spec"]),
        "files": files.wanted,
        "mentions_gpus": bool(_GPU_TEMPLATES.search(source)),
        "needs_cuda_capabilities": _needs_cuda_capabilities(parsed["ec"], files.block, source),
        "easyblocks": sorted(name for name in classes | {type(files.block).__name__} if name[0].isupper()),
        "eulas": _unaccepted_eulas(files.block) if files.block else [],
        "licence_signs": _licence_signs(parsed["ec"], files.block),
        "group": groups.of(parsed["ec"], build_option("group")),
        "names_home": home.is_named_in(source),
        "absent_licences": _absent_licences(files.block) if files.block else [],
        "declared_os_packages": [
            [text(name) for name in (each if isinstance(each, (list, tuple)) else [each])]
            for each in parsed["ec"]["osdependencies"]
        ],
    }


def _without_comments(source):
    # type: (str) -> str
    """What is found here enters the cache key, which a comment must not change."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    lines = source.split("\n")
    for kind, _, (row, column), _, _ in tokens:
        if kind == tokenize.COMMENT:
            lines[row - 1] = lines[row - 1][:column]
    return "\n".join(lines)


def _needs_cuda_capabilities(easyconfig, block, source):
    # type: (Any, Any, str) -> bool
    has_cuda = any(each["name"] in ("CUDA", "CUDAcore") for each in easyconfig.all_dependencies)
    has_cuda = has_cuda or "cuda" in easyconfig["toolchain"]["name"]
    easyblocks = {kind.__name__ for kind in type(block).__mro__}
    easyblocks.update(re.findall(r"""['"](EB_\w+)['"]""", source))  # those of its extensions
    return has_cuda and bool(easyblocks & _NEEDING_CAPABILITIES or _CUDA_TEMPLATES.search(source))


def _licence_signs(easyconfig, block):
    # type: (Any, Any) -> List[str]
    names = ("accept_eula", "download_instructions", "group", "key", "license_file", "license_server")
    signs = [name for name in names if name in easyconfig and easyconfig.get_ref(name)]
    if re.search("Restrictive|Unknown", str(easyconfig["software_license"])):
        signs.append("software_license")
    return signs + ["eula"] * any(_eula_calls.get(kind) for kind in type(block).__mro__)


def _absent_licences(block):
    # type: (Any) -> List[str]
    """The paths in license_file, unless the build has a licence or needs none."""
    given = block.cfg["license_file"] or []
    places = [text(each) for each in (given if isinstance(given, (list, tuple)) else [given]) if each]
    places = [each for place in places for each in place.split(os.pathsep)]
    if not places or any(not os.path.isabs(each) or os.path.exists(each) for each in places):
        return []  # such as a server's PORT@HOST
    if hasattr(block, "license_env_var") and any(map(os.environ.get, _LICENCE_VARIABLES)):
        return []
    if "requires_runtime_license" in block.cfg:  # Intel's, of which imkl and others waive it in their code
        is_waived = _WAIVER.search(inspect.getsource(type(block).prepare_step)) or block.cfg["serial_number"]
        return places if block.cfg["requires_runtime_license"] and not is_waived else []
    return places


def _declared_checksums(source, path):
    # type: (str, str) -> List[str]
    source += text(read_or_empty(os.path.join(os.path.dirname(path), CHECKSUMS_FILE)))
    return sorted(set(re.findall(r"\b[0-9a-f]{64}\b", source)))


def _unaccepted_eulas(block):
    # type: (Any) -> List[str]
    """An easyblock asks in the middle of a step, so its code is read for the question."""
    unaccepted = set()
    for kind in type(block).__mro__:
        if kind not in _eula_calls:
            _eula_calls[kind] = _EULA_CALL.findall(_source_of(kind))
        for call in _eula_calls[kind]:
            given = re.search(r"""(?:^\s*|name=)['"](.+?)['"]""", call)
            name = given.group(1) if given else block.name
            # Intel's easyblocks ask only from oneAPI on.
            if (name == "Intel-oneAPI" and not re.match(r"20(2[1-9]|[3-9])", block.version)) or (
                not given and "name=" in call
            ):
                continue
            try:
                block.check_accepted_eula(name=name)
            except Exception:
                unaccepted.add(text(name))
    return sorted(unaccepted)


def _source_of(kind):
    # type: (type) -> str
    if kind in (EasyBlock, object):
        return ""
    methods = [each for each in vars(kind).values() if inspect.isfunction(each)]
    asking = [each for each in methods if "check_accepted_eula" in each.__code__.co_names]
    return "".join(inspect.getsource(each) for each in asking)
