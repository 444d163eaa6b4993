"""Usage: python __main__.py BYTECODE_DIR TASK_FILE"""

import os
import sys

# Before any other import, so that the standard library's bytecode is found there too (Python 3.8+).
sys.pycache_prefix = sys.argv[1]
sys.path[0] = os.path.dirname(sys.path[0])

from agent import tasks  # noqa: E402

sys.exit(tasks.perform(sys.argv[2]))
