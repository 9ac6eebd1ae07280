"""COCO's JSON as a table with a row for each image, as camera traps use it."""

from collections import defaultdict
from typing import Any

Records = list[dict[str, Any]]


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("images"), list)


def coco_rows(content: dict[str, Any]) -> tuple[Records, list[str]]:
    """The rows, and the categories that they use. An image with no annotation has no label."""
    try:
        names = {str(x["id"]): str(x["name"]) for x in content.get("categories", ())}
        said = defaultdict(set)
        for annotation in content.get("annotations", ()):
            said[str(annotation["image_id"])].add(names[str(annotation["category_id"])])
        rows = [
            image
            | {"image": image.get("file_name") or image["coco_url"], "group": image.get("seq_id")}
            | {"label": sorted(said[str(image["id"])]) or None}
            for image in content["images"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"as COCO JSON, it lacks or misshapes {error}") from error
    used = set().union(*said.values())
    return rows, [name for name in dict.fromkeys(names.values()) if name in used]
