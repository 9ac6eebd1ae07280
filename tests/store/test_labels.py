from deepal.store.labels import LabelLog


def line(id, label, **more):
    return {"id": id, "key": str(id), "label": label, "round": 0, **more}


def test_the_last_line_for_an_id_wins():
    log = LabelLog()
    for said in (line(1, "cat"), line(2, "cat"), line(3, None, status="skipped")):
        log.add(said)
    assert log.labels == {1: "cat", 2: "cat"}
    for said in (line(1, "dog"), line(2, None, status="undone")):
        log.add(said)
    assert (log.labels, log.settled) == ({1: "dog"}, {1, 3})
