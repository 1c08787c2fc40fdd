import sys

from hparam.cli.main import main

sys.exit(main())
