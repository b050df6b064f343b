"""`python -m pdekern`."""

from pdekern.cli import main

main()
