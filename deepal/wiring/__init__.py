"""From a `RunConfig` to a loop, and running that loop."""
