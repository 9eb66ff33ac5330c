"""`python -m benchmarks NAME [ARGUMENTS]` runs the `main` of speed/NAME.py or accuracy/NAME.py."""

import ast
import sys
from importlib import import_module
from pathlib import Path

PATHS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[as]*/[a-z]*.py"))}

if len(sys.argv) < 2 or sys.argv[1] not in PATHS:
    for name, path in PATHS.items():
        print(f"{name:<20}{ast.get_docstring(ast.parse(path.read_text('utf-8'))).splitlines()[0]}")
    sys.exit(__doc__)
del sys.argv[0]
import_module(f"benchmarks.{PATHS[sys.argv[0]].parent.name}.{sys.argv[0]}").main()
