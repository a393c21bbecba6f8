"""What `caps-keras train` reaches with no options, and how long the command takes.

    python benchmarks/defaults.py OUT CASE[=DIRECTORY] ... [--seeds 0 1 2] [-- TRAIN_OPTION ...]

asl=DIRECTORY     trains on the ASL Alphabet's frames up to 2100, and scores the later ones
digits=DIRECTORY  trains on Sign Language Digits' files up to 5469, and scores the other people
massey=DIRECTORY  cross-validates over the five signers of Massey's ASL set
cifar             trains on CIFAR-10's first 50 images of each class, and scores its test images
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

LAST_TRAINING_NUMBERS = {"asl": 2100, "digits": 5469}


def prepare_sources(case, directory, out):
    """The arguments of `train`, and the source to score."""
    if case == "massey":
        return [directory, "--folds=5", r"--group-pattern=hand(\d)"], None
    if case == "cifar":
        if not (file := out / "cifar-50.npz").exists():
            from caps_keras import datasets

            train = datasets.load("cifar10").part("train")
            indices = np.concatenate([np.flatnonzero(train.labels == label)[:50] for label in range(10)])
            np.savez(file, x=train.images[indices], y=train.labels[indices], class_names=train.class_names)
        return [file], "cifar10"
    for file in Path(directory).expanduser().resolve().rglob("*"):
        if number := re.search(r"(\d+)\.jpg$", file.name, re.IGNORECASE):
            part = "early" if int(number[1]) <= LAST_TRAINING_NUMBERS[case] else "late"
            (link := out / f"{case}-{part}" / file.parent.name / file.name).parent.mkdir(
                parents=True, exist_ok=True
            )
            if not link.exists():
                link.symlink_to(file)
    return [out / f"{case}-early"], out / f"{case}-late"


def run_command(*arguments):
    """The lines of its output that have an accuracy."""
    output = subprocess.check_output([sys.executable, "-m", "caps_keras", *map(str, arguments)], text=True)
    return " ".join(re.findall(r"(?m)^Accuracy .*?images|The \d+ folds.*", output))


def main():
    arguments = sys.argv[1:]
    boundary = arguments.index("--") if "--" in arguments else len(arguments)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args(arguments[:boundary])
    options.out.mkdir(parents=True, exist_ok=True)
    for case, _, directory in (text.partition("=") for text in options.cases):
        source, test = prepare_sources(case, directory, options.out)
        for seed in options.seeds:
            run, start = options.out / f"{case}-seed{seed}", time.perf_counter()
            result = run_command("train", *source, "--out", run, f"--seed={seed}", *arguments[boundary + 1 :])
            seconds = time.perf_counter() - start
            result = run_command("evaluate", run, test) if test else result
            print(f"{case}, seed {seed}, {seconds:.0f} s: {result}", flush=True)


if __name__ == "__main__":
    main()
