"""The store: a folder or a bucket that holds what Temporal must not, such as code and models."""
