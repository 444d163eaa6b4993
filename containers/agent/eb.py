"""The eb command of `ebrig shell`. Usage: python eb.py BYTECODE_DIR SHIPPED_ROOT EB_ARGUMENT..."""

import os
import runpy
import sys

sys.pycache_prefix, sys.dont_write_bytecode = sys.argv[1], True
sys.path[:1] = [os.path.dirname(sys.path[0]), sys.argv[2]]
sys.argv[:3] = ["eb"]

from agent import configuration  # noqa: E402

configuration.point_to_modules_tool()
runpy.run_module("easybuild.main", run_name="__main__")
