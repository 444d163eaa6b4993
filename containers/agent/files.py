"""The sources, patches and other files that a build will ask for, and what fixes the content of each."""

import inspect
import json
import os
import re
import sys

from easybuild.framework import easyblock
from easybuild.framework.easyblock import EasyBlock, get_easyblock_instance
from easybuild.tools.config import build_option
from easybuild.tools.hooks import load_hooks
from easybuild.tools.version import VERSION

from agent.events import text
from agent.hints import Any, Callable, Dict, Iterator, List, Optional, Record

CHECKSUMS_FILE = "checksums.json"
_FILE_NAME = re.compile(r"(\w+://\S+/)?[\w.+-]+$")
_asked_for = {}  # type: Dict[type, List[str]]


class _Found(str):
    """The path that EasyBuild is given for a file. It comes back beside that file's checksum."""

    file = {}  # type: Record


class Files(object):
    """Lets the easyblock ask for its files: only it knows a bundle's components or a package's crates."""

    def __init__(self, parsed, fetch=None):
        # type: (Any, Optional[Callable[..., None]]) -> None
        """`fetch` is called as the easyblock's obtain_file would have been."""
        self.wanted = []  # type: List[Record]
        self.extensions = []  # type: List[str]
        self.block = None  # type: Any
        self._easyconfig, self._fetch = parsed["spec"], fetch
        # On the class, since some easyblocks ask while they are being made. Nothing is built here.
        EasyBlock.obtain_file = lambda *args, **kwargs: self._note(*args, **kwargs)
        EasyBlock.get_checksums_from_json = lambda *_, **__: {}
        easyblock.use_group = lambda name: (name, os.getgid())  # the host checks it
        try:
            self.block = get_easyblock_instance(parsed)
        except (Exception, SystemExit):
            return  # the build will meet the same error, and report it with its log
        self._list(self.block)
        self.block.close_log()

    def _list(self, block):
        # type: (Any) -> None
        def fetch_patches(*args, **kwargs):
            # type: (*Any, **Any) -> Any
            first = len(self.wanted)
            result = EasyBlock.fetch_patches(block, *args, **kwargs)
            for file in self.wanted[first:]:
                file["is_patch"] = True
            return result

        block.fetch_patches = fetch_patches
        checksums, extensions = block.cfg["checksums"], []  # type: (Any, List[Any])
        listings = [
            lambda: block.fetch_sources(),
            lambda: block.fetch_patches(),
            lambda: self._fetch_late_patches(block),
            lambda: self._pin(block.src + block.patches, checksums),
            lambda: extensions.extend(block.collect_exts_file_info(fetch_files=True, verify_checksums=False)),
            lambda: [self._note(block, script, warning_only=True) for script in block.cfg["tests"]],
            lambda: self._guess(block, extensions),
        ]  # type: List[Callable[[], Any]]
        for listing in listings:
            try:
                listing()
            except Exception:
                continue  # likewise
        for each in extensions:
            self.extensions.append(text(each["name"]))
            files = [{"path": each.get("src")}] + list(each.get("patches") or [])
            self._pin(files, each.get("checksums") or each.get("options", {}).get("checksums"))
        if "fetch" in block.cfg["skipsteps"]:
            for file in self.wanted:
                file["is_certain"] = False

    def _fetch_late_patches(self, block):
        # type: (Any) -> None
        """Later releases fetch them with the others."""
        if block.cfg["postinstallpatches"] and not any(each.get("postinstall") for each in block.patches):
            block.fetch_patches(block.cfg["postinstallpatches"])

    def _pin(self, fetched, checksums):
        # type: (List[Record], Any) -> None
        """The checksums are in the order of the files, or else by name."""
        listed = self._listed_checksums()
        for number, each in enumerate(fetched):
            if isinstance(each.get("path"), _Found):
                file = each["path"].file
                in_order = isinstance(checksums, (list, tuple))
                own = checksums[number : number + 1] if in_order else checksums
                # Before Python 3.9, EasyBuild 5 cannot pack a repository reproducibly, and verifies nothing.
                if not (file["is_from_git"] and sys.version_info < (3, 9) and str(VERSION) >= "5"):
                    file["checksums"] = list(_digests(own, file["name"])) or list(
                        _digests(listed, file["name"])
                    )

    def _listed_checksums(self):
        # type: () -> Any
        try:
            with open(os.path.join(os.path.dirname(self._easyconfig), CHECKSUMS_FILE)) as file:
                return json.load(file)
        except (IOError, ValueError):
            return {}

    def _guess(self, block, extensions):
        # type: (Any, List[Any]) -> None
        """Some ask in the middle of a step, for a fixed name or for the one in a parameter."""
        constants = _constants_near_obtain_file(load_hooks(build_option("hooks")).values())
        for kind in type(block).__mro__:
            if kind not in _asked_for:
                _asked_for[kind] = (
                    [] if kind is EasyBlock else _constants_near_obtain_file(vars(kind).values())
                )
            constants += _asked_for[kind]
        values = [block.cfg[name] for name in constants if name in block.cfg]
        values += [each.get("options", {}).get("test_script") for each in extensions]  # as TensorFlow's
        names = [
            text(each) for value in values for each in (value if isinstance(value, list) else [value]) if each
        ]
        names += [form.replace("%s", name) for form in constants if form.startswith("%s.") for name in names]
        known = {file["name"] for file in self.wanted}
        for name in sorted(set(constants + names) - known):
            if "." in name and _FILE_NAME.match(name):
                self._note(block, name, warning_only=True)
                self.wanted[-1]["is_guess"] = True

    def _note(self, block, filename, **details):
        # type: (Any, str, **Any) -> Optional[str]
        if filename == CHECKSUMS_FILE:
            return None
        instructions = details.get("download_instructions") or block.cfg.get("download_instructions")
        git, found = details.get("git_config") or {}, _Found(self._easyconfig)
        found.file = {
            "name": text(filename.split("/")[-1] if "://" in filename else filename),
            "software": text(details.get("alt_location") or block.name),
            "is_patch": False,
            # For an extension, only the first of two tries is let off with a warning.
            "is_certain": bool(details.get("extension") or not details.get("warning_only")),
            "is_of_extension": bool(details.get("extension")),
            "is_named_by_url": "://" in filename,
            "is_from_git": bool(git),
            "commit": text(git["commit"]) if re.match(r"[0-9a-f]{7,}$", str(git.get("commit"))) else None,
            "urls": [text(url) for url in _urls(block, filename, details)],
            "instructions": text(instructions).strip() if instructions else None,
        }
        self.wanted.append(found.file)
        if self._fetch:
            self._fetch(block, filename, **details)
        return found


def _constants_near_obtain_file(members):
    # type: (Any) -> List[str]
    codes = [each.__code__ for each in members if inspect.isfunction(each)]
    for code in codes:
        codes += [each for each in code.co_consts if inspect.iscode(each)]
    asking = [code for code in codes if "obtain_file" in code.co_names or code.co_name == "pre_fetch_hook"]
    return [each for code in asking for each in code.co_consts if isinstance(each, str)]


def _digests(value, name):
    # type: (Any, str) -> Iterator[str]
    """Among the alternatives, types and file names that an easyconfig may write. A size is none."""
    if isinstance(value, (dict, list, tuple)):
        parts = [value.get(name, value.get(os.path.basename(name)))] if isinstance(value, dict) else value
        for part in parts:
            for digest in _digests(part, name):
                yield digest
    elif re.match(r"[0-9a-fA-F]{32,}$", str(value)):
        yield text(value).lower()


def _urls(block, filename, details):
    # type: (Any, str, Record) -> List[str]
    if "://" in filename:
        return [filename]
    if details.get("git_config"):
        return [details["git_config"].get("url", "git")]
    name = details.get("download_filename") or filename
    # EasyBuild's own mirror, which is last among these, holds only what has an address too.
    mirrors = [
        url for url in build_option("extra_source_urls", default=None) or [] if "easybuild.io" not in url
    ]
    urls = list(details.get("urls") or []) + list(block.cfg["source_urls"])
    urls += ["%s/%s/%s" % (mirror, block.name[0].lower(), block.name) for mirror in mirrors]
    return [
        "%s/%s/%s" % (url[0], name, url[1])
        if isinstance(url, tuple)
        else url + ("" if url.endswith(("=", "/")) else "/") + name
        for url in urls
    ]
