"""The short form of examples/grpo."""

import re
import subprocess
import sys

from harness import CLONE, models


def test_reward_rises_and_a_killed_engine_comes_back_with_the_newest_weights(tmp_path):
    options = f"--model={models.save(models.make(), tmp_path)}", "--learning-rate=3e-3"
    command = [sys.executable, CLONE / "examples/grpo/run.py", *options]
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert ended.returncode == 0, ended.stdout + ended.stderr
    steps = re.findall(r"^step.*reward (\S+).*within (\S+)", ended.stdout, re.MULTILINE)
    rewards, gaps = ([float(each[column]) for each in steps] for column in (0, 1))
    assert len(steps) == 16
    assert max(gaps) < 1e-3
    assert sum(rewards[-3:]) > 2 * sum(rewards[:3])
    assert "step 15" in ended.stdout.split("The engine is killed")[1]
