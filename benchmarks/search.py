"""How long the open page takes to answer a search of a large pool, from request to reply."""

import argparse
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Thread
from time import perf_counter

import httpx
import numpy as np

from benchmarks.timing import describe_machine
from deepal.page.app import create_app
from deepal.page.server import listen, serving
from deepal.page.session import Session

TEXTS = ("oat milk", "a red apple", "orange juice", "a melon on a shelf", "mushrooms", "leek")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds photos/groceries.npz")
    parser.add_argument("--items", type=int, default=100_000)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    saved = np.load(options.data / "photos" / "groceries.npz")
    x = rng.choice(saved["siglip2_train"], options.items)
    print(describe_machine())
    with TemporaryDirectory() as scratch:
        np.save(f"{scratch}/x_train.npy", x + rng.normal(0, 0.05, x.shape).astype(x.dtype))
        settings = {"data": "arrays", "data.path": scratch, "data.encoder": "siglip2"}
        settings["data.classes"] = saved["classes"].tolist()
        with (
            listen(0) as listener,
            Session(Path(scratch, "run"), settings) as session,
            serving(create_app(session, "token"), listener),
        ):
            (worker := Thread(target=session.work)).start()
            address = "http://{}:{}/api/search?token=token".format(*listener.getsockname())

            def seconds(sought: dict) -> float:
                started = perf_counter()
                httpx.post(address, json=sought, timeout=600, trust_env=False).raise_for_status()
                return perf_counter() - started

            seconds({"like": 0})  # It waits for the first batch.
            print(f"loading the text encoder: {seconds({'text': 'milk'}):.1f} s")
            for kind, values in (("text", TEXTS), ("like", range(6))):
                times = [seconds({kind: value}) for value in values]
                print(f"{kind}: median {median(times):.2f} s, longest {max(times):.2f} s")
            session.stop()
            worker.join()


if __name__ == "__main__":
    main()
