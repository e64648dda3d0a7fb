import subprocess
import sys

import psutil

from support.paths import write_text_lines
from support.program import is_alive, wait_until


def test_supervised_process_tree_exits_when_parent_is_killed(tmp_path):
    script = write_text_lines(
        tmp_path / "parent.py",
        "from unflicker.common.subprocesses import spawn_supervised",
        "with spawn_supervised(['sh', '-c', 'trap \"\" TERM; sleep 600; true']) as child:",
        "    child.wait()",
    )
    parent = subprocess.Popen([sys.executable, script])

    def list_descendants_once_started():
        descendants = psutil.Process(parent.pid).children(recursive=True)
        return any(process.name() == "sleep" for process in descendants) and descendants

    descendants = wait_until(list_descendants_once_started)
    parent.kill()
    parent.wait()
    wait_until(lambda: not any(map(is_alive, descendants)), 20)
