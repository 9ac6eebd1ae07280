"""Images in tables and in tar shards. Each file is read once into an index of where they lie."""
