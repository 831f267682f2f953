"""Draw the README's picture: ./run python scripts/picture.py"""

import runpy
from pathlib import Path

import ulam

root = Path(__file__).parent.parent
model = runpy.run_path(str(root / "examples" / "eight_schools.py"))
draws = ulam.sample(model["log_density"], model["space"], rng=1)
draws.plot("corner", parameters=["mu", "tau", "z[0]"]).savefig(root / "docs" / "corner.png", dpi=80)
