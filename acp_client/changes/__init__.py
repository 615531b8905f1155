"""What a turn changed on disk, and undoing it. All of it blocks, so call it on a worker thread."""
