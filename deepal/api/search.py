"""Searching a run's pool, from Python."""

from os import PathLike, fspath

from deepal.api.run import Result, folder_of, objects_of
from deepal.config import checks
from deepal.errors import UserError
from deepal.labelers.base import NullLabeler
from deepal.wiring.reopen import builder_of


def search(
    run: str | PathLike[str] | Result,
    text: str | None = None,
    *,
    like: str | PathLike[str] | None = None,
    top: int = 100,
    trust: bool = False,
) -> list[tuple[int, str, float]]:
    """(id, key, score) of the items most like `text`, `like` or both, best first.

    run: the run folder, or what `deepal.run` returned. Held-out items are never among them.
    text: words, for an encoder that reads them. like: an image file, or the key of an item.
    top: how many. A score is the cosine of the two embeddings.
    trust: also call the plug-ins that the run folder names.
    """
    checks.whole("top", top)
    root = folder_of(run, trust)
    with (builder := builder_of(root, NullLabeler(), objects_of(run))).open(root) as loop:
        finder, key = builder.finder, loop.store.source.key
        if not finder.has_fixed_features:
            loop.trainer.catch_up()
            if not loop.trainer.trained_on:
                raise UserError(f"{root} has no model to search with yet. Label its first query.")
        name = fspath(like) if isinstance(like, PathLike) else str(like)
        example = None if like is None else finder.example_named(name)
        found = finder.find(text, example, top, wait=True)
        return [(id, key(id), score) for id, score in found]
