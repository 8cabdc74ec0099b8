import subprocess
import sys
from pathlib import Path


def test_every_fuzz_target_passes_its_seeds_and_some_mutations():
    smoke = Path(__file__).parents[1] / "fuzz" / "smoke.py"
    result = subprocess.run([sys.executable, smoke, "100"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "dna-decode: " in result.stdout
