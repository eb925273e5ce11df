import argparse
import sys
import time

from .search import Search

parser = argparse.ArgumentParser(
    prog="scripts/random-scenarios", description="Compares random scenarios with TensorFlow."
)
parser.add_argument("--minutes", type=float, default=60, help="how long it runs (default: 60)")
parser.add_argument("--seed", type=int, default=int(time.time()), help="of the first batch (default: the time)")
parser.add_argument("--shrink-seconds", type=float, default=120, help="for each finding (default: 120)")
parser.add_argument("--batch", type=int, default=40, help="the scenarios of each seed (default: 40)")
parser.add_argument("--only-exports", action="store_true", help="let an export be the caller of each")
options = parser.parse_args()

end, seed, findings = time.monotonic() + 60 * options.minutes, options.seed, 0
with Search(options.shrink_seconds) as search:
    while time.monotonic() < end:
        if finding := search.run(seed, scenarios=options.batch, until=end, only_exports=options.only_exports):
            findings += 1
            print(f"Seed {seed}: {finding}\n", flush=True)
        print(f"After seed {seed}: {search.tally}, {findings} findings", flush=True)
        seed += 1
sys.exit(findings > 0)
