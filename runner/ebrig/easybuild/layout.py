"""Paths inside the container. They are the same in every run, since builds record them."""

RUNTIME = "/ebrig/runtime"
LIBRARY = f"{RUNTIME}/lib"  # the agent, and EasyBuild's framework and easyblocks
BYTECODE = f"{RUNTIME}/bytecode"
SHIPPED_ROOT = "/ebrig/shipped"  # EasyBuild looks for easybuild/easyconfigs on its module path
SHIPPED = f"{SHIPPED_ROOT}/easybuild/easyconfigs"
INPUTS = "/ebrig/inputs"
SOURCES = "/ebrig/sources"
KEPT_SOURCES = "/ebrig/kept-sources"
SHARES = "/ebrig/cores"  # a file for each build, with how many it may use now
TOOLS = "/ebrig/tools"  # what only some of EasyBuild's options need
CCACHE = "/ebrig/ccache"
WORK = "/ebrig/work"

# Within the work folder.
HOME = "home"
TMP = "tmp"
BUILD = "build"
DOWNLOADS = "downloads"
GENERATED = "generated"
EVENTS = "events.jsonl"
TASK = "task.json"
SHELL_SCRIPT = "scene.sh"  # runs its arguments in the directory and environment of the failed command
FAILED_OUTPUT = "failed-command.log"
CHECKPOINT = "checkpoint"  # what --resume goes on from
SOURCE_LIST = "source-files"
OWN_MODULE = "own-module"  # for a shell in a build that ended before its module step

# The time that builds record, too. It is in 1980, as a zip file or a wheel can hold none earlier.
SOURCE_DATE_EPOCH = 315619200
