import sys

from responses_relay.cli import main

sys.exit(main())
