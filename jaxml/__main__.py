"""`python -m jaxml` is the jaxml command."""

from jaxml.cli.main import main

raise SystemExit(main())
