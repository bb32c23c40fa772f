"""Letter recognition from bags' shares of its 26 classes.

Run as `python -m bench labels_classes`. A quarter of the rows is held out.
"""

import os
import time
from pathlib import Path

import numpy as np

import fastagg as fa


def main(min_size: int = 10, learners: tuple[str, ...] = ("linear", "trees")) -> None:
    cells = np.loadtxt(Path(os.environ["FASTAGG_DATA"], "letter.data.gz"), str, delimiter=",")
    cells = np.random.default_rng(0).permutation(cells)
    held, training = np.split(cells, [len(cells) // 4])
    X, y = training[:, :-1].astype(float), training[:, -1]
    release = fa.release(y, fa.make_bags(X, min_size=min_size, rng=0))
    for learner in learners:
        start = time.process_time()
        model = fa.fit(X, release, learner=learner, rng=0)
        seconds = time.process_time() - start
        likeliest = np.array(model.classes)[
            model.predict(held[:, :-1].astype(float)).argmax(axis=1)
        ]
        accuracy = np.mean(likeliest == held[:, -1])
        print(
            f"k = {min_size}, {learner}: accuracy {accuracy:.3f}, {seconds:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
