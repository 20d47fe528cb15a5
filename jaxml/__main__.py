"""`python -m jaxml` is the jaxml command."""

from jaxml.cli import main

raise SystemExit(main())
