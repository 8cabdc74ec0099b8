"""Prints whether each .gz file in a folder has a portable recipe.

It is a script, so that any build of streamd can run it.
"""

import json
import sys
from pathlib import Path

from streamd.gzip.recipes import RecipeFinder, is_portable


def has_portable_recipe(path):
    with path.open("rb") as file:
        runs = RecipeFinder().find(file.fileno())
    return bool(runs) and all(run.deflation for run in runs) and is_portable(runs)


if __name__ == "__main__":
    print(json.dumps({path.name: has_portable_recipe(path) for path in Path(sys.argv[1]).glob("*.gz")}))
