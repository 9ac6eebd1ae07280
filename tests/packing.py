"""A folder of images, packed as tables and shards; and a web server whose faults a test sets."""

import base64
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

KINDS = ("csv", "jsonl", "parquet", "base64", "tar")


def rows_of(folder):
    """(key, split, class), in the order of the keys."""
    keys = sorted(file.relative_to(folder).as_posix() for file in folder.glob("*/*/*.*"))
    return [(key, *key.split("/")[:2]) for key in keys]


def write_tar(path, members):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def packed(folder, kind, labels=True, each=16):
    """The `data` settings of a copy. Its keys are those that the folder has."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows, path = rows_of(folder), folder.parent / f"{folder.name}-{kind}"
    rows = [(key, split, name if labels or split == "test" else "") for key, split, name in rows]
    if kind == "tar":
        for start in range(0, len(rows), each):
            members = [(key, (folder / key).read_bytes()) for key, *_ in rows[start : start + each]]
            write_tar(path / f"{start // each:04d}.tar", members)
        return "data=webdataset", f"data.path={path}"
    if kind == "parquet":
        path.mkdir(exist_ok=True)
        for split in ("train", "test"):
            own = [row for row in rows if row[1] == split]
            images = [{"bytes": (folder / key).read_bytes(), "path": key} for key, *_ in own]
            table = pa.table({"image": images, "label": [row[2] for row in own]})
            pq.write_table(table, path / f"{split}-00000-of-00001.parquet", row_group_size=each)
    elif kind == "csv":
        path = folder / "rows.csv"
        path.write_text("\n".join(map(";".join, [("File name", "split", "Class"), *rows])))
    else:
        path = folder / "rows.jsonl" if kind == "jsonl" else path.with_suffix(".jsonl")
        records = [{"image": key, "split": split, "label": name} for key, split, name in rows]
        for record in records if kind == "base64" else ():
            record["id"] = record["image"]
            record["image"] = base64.b64encode((folder / record["id"]).read_bytes()).decode()
        path.write_text("\n".join(map(json.dumps, records)))
    return "data=table", f"data.path={path}"


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if status := self.server.fault(self.path):
            self.send_error(status)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def served(folder):
    """server.fault: from a path to the status that it fails with, if it does."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.socket.listen(128)
        server.asked, server.fault = [], lambda path: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
