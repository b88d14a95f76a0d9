"""python -m benchmarks.drill [SCENARIO...]: an unbroken run, then each scenario, then a table of what faults cost."""

import argparse
import secrets
import sys
import tempfile
import traceback
from pathlib import Path

from benchmarks.drill.exposure import places_holding
from benchmarks.drill.run import Drill, variables
from benchmarks.drill.scenarios import SCENARIOS, unbroken
from infra.local_stack import Stack


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drill", description=__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"default: all of {', '.join(SCENARIOS)}")
    parser.add_argument("--epochs", type=int, default=20, help="more, if a run ends before its faults do")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {min(unknown)}")
    folder, planted, failed = Path(tempfile.mkdtemp(prefix="drill-")), secrets.token_hex(20), []
    print(f"Each run's log is below {folder}.", file=sys.stderr)
    with variables(MLFLOW_TRACKING_TOKEN=planted), Stack() as stack, variables(**stack.environment):
        drill = Drill(stack, folder, arguments.epochs)
        try:
            drill.upload_dataset()
            unbroken(drill)
            print(f"unbroken: passed, at {drill.step_seconds:.3f} s a step", file=sys.stderr)
            for name in arguments.scenarios or SCENARIOS:
                try:
                    SCENARIOS[name](drill)
                    print(f"{name}: passed", file=sys.stderr)
                except Exception:
                    failed.append(name)
                    print(f"{name}: FAILED\n{traceback.format_exc()}", file=sys.stderr)
                    drill.end_commands()
        finally:
            drill.end_commands()
        failed += [f"a secret in {place}" for place in places_holding(drill, [planted, *stack.secrets.values()])]
    print("| fault | cost |\n|---|---|")
    for fault, seconds in drill.costs:
        print(f"| {fault} | {seconds:.0f} s |")
    print(f"\nFAILED: {', '.join(failed)}" if failed else "\nEvery scenario passed, and no secret was found.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
