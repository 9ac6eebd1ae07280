"""The labelling page. `server.serve` is the way in, and needs the `page` extra."""
