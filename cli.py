"""Runs the ddn command line from a checkout: python cli.py --help"""

from ddn.cli import main

if __name__ == "__main__":
    main()
