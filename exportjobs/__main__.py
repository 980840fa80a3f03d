"""`python -m exportjobs` is the `exportjobs` command."""

from exportjobs.cli import main

if __name__ == "__main__":
    main()
