"""The jfer command line: `python run.py ...` is `jfer ...`."""

from jfer.cli import main

if __name__ == "__main__":
    main()
