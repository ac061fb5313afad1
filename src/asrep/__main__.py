"""`python -m asrep`, which is also how torchrun starts the command."""

import sys

from asrep.cli.main import main

sys.exit(main())
