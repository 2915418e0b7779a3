"""Where the package's files are. A wheel holds the configs inside it, a checkout beside it."""

from pathlib import Path

PACKAGE = Path(__file__).parent
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
