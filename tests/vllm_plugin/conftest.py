"""The checks that start no server run vLLM's engine in this process, with the plug-in on."""

import os
import sys

from benchmarks.vllm import server

os.environ |= {**server.PRIVATE, **server.OURS}
sys.path.append(str(server.entry_points()))
