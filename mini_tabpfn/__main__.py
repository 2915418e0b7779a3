"""`python -m mini_tabpfn` is `mtp`. This is the form that torchrun starts."""

from mini_tabpfn.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
