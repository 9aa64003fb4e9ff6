"""Scene sources, the readers that find them on disk, and the cache that decodes them ahead."""
