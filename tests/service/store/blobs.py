import hashlib

NOW, LATER = -5, 3600  # Grace periods, within which nothing is, and everything is.


def digest_of(content):
    return hashlib.sha256(content).hexdigest()


def add(store, content, scratch=None):
    """Add a blob, which stays pinned only if the scratch folder is the caller's."""
    with store.storage.scratch() as own:
        path = (scratch or own) / "file"
        path.write_bytes(content)
        return store.storage.add_blob(path)
