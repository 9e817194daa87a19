"""A training step of `registers` beside that of the `tiny` GDN±, on the same rows."""

import argparse

from benchmarks import timing
from benchmarks.jobs import our_step, set_up
from configs.registers import RECIPE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds = parser.parse_args().rounds
    timing.start()
    same_rows = {key: value for key, value in RECIPE.items() if key.startswith("task.")}
    same_rows |= {key: RECIPE[key] for key in ("train.steps", "train.batch_size")}
    jobs = {"registers": set_up("registers", {}), "gdn": set_up("gdn", same_rows)}
    trainer, packer = jobs["registers"]

    for step in (0, trainer.settings.task.short_steps):  # the rows of both stages
        batch = packer.batch(step)
        contenders = {name: our_step(job[0], batch) for name, job in jobs.items()}
        timing.race(contenders, 1)
        times = timing.race(contenders, rounds)
        rows, length = batch.tokens.shape
        print(f"{rows} × {length} tokens: registers is {times['gdn'] / times['registers']:.2f}×")
        for name, seconds in times.items():
            print(f"  {name}: {batch.tokens.size / seconds:,.0f} tokens a second")


if __name__ == "__main__":
    main()
