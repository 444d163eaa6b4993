"""Paths inside the container. They are the same in every run, since builds record them."""

RUNTIME = "/ebrig/runtime"
LIBRARY = f"{RUNTIME}/lib"  # the agent, and EasyBuild's framework and easyblocks
BYTECODE = f"{RUNTIME}/bytecode"
SHIPPED_ROOT = "/ebrig/shipped"  # EasyBuild looks for easybuild/easyconfigs on its module path
SHIPPED = f"{SHIPPED_ROOT}/easybuild/easyconfigs"
INPUTS = "/ebrig/inputs"  # what planning sees: all easyconfigs of the user's
FILES = "/ebrig/files"  # what a build sees in their place: the files that its action lists
KEPT_SOURCES = "/ebrig/kept-sources"
SHARES = "/ebrig/cores"  # a file for each build, with how many it may use now
TOOLS = "/ebrig/tools"  # what only some of EasyBuild's options need
CCACHE = "/ebrig/ccache"
WORK = "/ebrig/work"

# Within the files of a build.
SOURCES = "sources"
ANSWER = "answer-"  # and a number: the host has looked for a file that the build asked for
DEPENDENCIES = "dependencies"  # their easyconfigs, from which EasyBuild learns the names of their modules

# Within the inputs.
FOUND = "found"  # a link to the first easyconfig of each name
LOOKED_UP = "looked-up"  # the easyconfigs that EasyBuild read for toolchains, and for the modules of a stack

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

# Software records it, so every build sees the same. Any image resolves this one.
HOST_NAME = "localhost"

# What the second build of --check sees. No clock can be set in a container, so its time zone is a day ahead.
VARIED_HOST_NAME = "ebrig-check"
VARIED_TIME_ZONE = "UTC-24"
