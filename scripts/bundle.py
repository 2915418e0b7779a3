"""Make a training run's best checkpoint the bundled model: python scripts/bundle.py RUN"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from mini_tabpfn.run_folders.folder import Run
from mini_tabpfn.training.checkpoint import BUNDLED, load_checkpoint

LOCAL_KEYS = ("overrides", "checkpoint", "parent_run")  # paths, of no use on another machine


def main(folder: Path) -> None:
    """Write the run's best weights and its manifest into the package."""
    checkpoint = load_checkpoint(folder)
    replace(checkpoint, optimizer=None, progress=None).save(BUNDLED)
    manifest = {k: v for k, v in Run.read(folder).manifest.items() if k not in LOCAL_KEYS}
    text = json.dumps(manifest | {"config": checkpoint.config}, indent=2)
    BUNDLED.with_name("manifest.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
