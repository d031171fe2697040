"""Runs the programs that a comparison needs."""

import os
import subprocess
import sys


def output_of(*command: object, **variables: str) -> str:
    """What the command prints, with `variables` added to its environment. If it fails, so does this program."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | variables)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout
