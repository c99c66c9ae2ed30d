"""The entry point of `python -m fuzzyflow`."""

from fuzzyflow.cli.app import main

if __name__ == "__main__":
    main()
